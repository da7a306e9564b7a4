"""The engine for NVIDIA GPUs. It needs only their driver."""
