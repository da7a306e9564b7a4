"""Lists of sequences: their lines, which inputs those name, and the side files of classes and captions."""
