"""How often `explain` ranks a faulty column first."""
