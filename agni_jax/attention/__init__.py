"""Multi-head attention: the reference formula, fused kernels and the choice among them."""
