"""The `Graph` pytree, its neighbour sums, and the ways to get one."""
