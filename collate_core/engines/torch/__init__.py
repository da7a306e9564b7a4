"""Stage two on torch tensors, for batches that the reader has moved to a device."""
