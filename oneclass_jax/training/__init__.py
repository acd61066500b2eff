"""The training step, its settings and the loop that runs many networks."""
