"""Finding weak structure, which no split into two can reach, or which mean field cannot see.

`spectral` counts the blocks and guesses them, and `messages` sharpens the guess by belief propagation.
"""
