"""`--encode`: batches pass through the user's model, and what it returns is stored."""
