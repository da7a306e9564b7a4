"""Reading a pack for training, and collating samples."""
