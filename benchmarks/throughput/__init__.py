"""`agni score` on a large file, beside PyOD's KNN."""
