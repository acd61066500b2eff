"""From a recipe and a feature matrix to a fitted model."""
