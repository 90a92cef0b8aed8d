"""The `Posterior` that every estimator returns, the distributions it can hold, and the questions it answers."""
