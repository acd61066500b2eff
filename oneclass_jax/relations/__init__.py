"""Relations among the columns of a table."""
