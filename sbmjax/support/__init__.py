"""Numerical and JAX groundwork that knows nothing of graphs or models."""
