"""Times the published models against equivalent PyTorch implementations."""
