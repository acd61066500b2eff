"""From trained parameters to scores and p-values."""
