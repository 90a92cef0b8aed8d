"""Block models: their priors, their statistics, the densities they define, and simulation from them."""
