"""A start for weak structure, which no split into two can reach although a split into several pays.

`spectral` counts the blocks and guesses them, and `cavity` sharpens the guess.
"""
