"""The CPU engine: Numba kernels, compiled once a machine and then loaded without Numba."""
