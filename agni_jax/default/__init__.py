"""The recipe that `AGNI()` uses."""
