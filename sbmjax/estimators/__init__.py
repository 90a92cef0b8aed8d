"""Estimators, the protocol they share, and the `Posterior` they all return."""
