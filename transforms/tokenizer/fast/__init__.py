"""The fast engine: the reference's stages as Numba kernels, behind a cache of pieces of text."""
