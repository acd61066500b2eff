"""Changes to a fitted detector: feedback from reviewed rows, and additional normal rows."""
