"""Where tasks run: forked workers, a GPU, or Ray. Nothing here knows what a task does."""
