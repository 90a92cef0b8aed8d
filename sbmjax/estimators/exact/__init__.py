"""The exact posterior of a small graph: by listing partitions (`table`), or by summing over subsets (`subsets`)."""
