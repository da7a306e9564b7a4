"""What the kernels of both engines are made of, and how they are compiled and kept."""
