"""The operating system: descriptors, memory, quotas, the cache folder, and a worker's pulse."""
