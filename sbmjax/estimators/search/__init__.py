"""A search for the most probable partition, and so for the number of blocks, under any model.

Each round splits every block in two (`split`), lets nodes and small groups move (`moves`), and merges blocks for as
long as that gains (`merge`); `settle` alternates the last two. When rounds stall, `patches` offers a second start.
Every part works on all nodes at once, and none holds an n-by-K array.
"""
