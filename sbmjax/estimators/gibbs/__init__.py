"""Markov chain Monte Carlo on partitions, with the parameters integrated out.

Every move is a Metropolis-Hastings step on the exact joint probability (`landscape`), so a model's kernel only has to
make good proposals. `sweeps` moves many nodes at once, in the order of `schedule`; `merge_split` changes the number of
blocks and `groups` moves parts of them; `jumps` does both where sizes are constrained; `recall` returns to earlier
draws. `walk` strings these together for one chain, `run` for all, and `diagnostics` says when to stop.
"""
