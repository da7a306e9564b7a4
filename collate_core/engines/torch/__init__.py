"""Stage two on torch tensors, for the reader and `Normalize`."""
