"""Decoded frames and plain arrays as pictures. It knows no files, so packing and training can both use it."""
