"""What a job is given: files or a listing, with labels, splits and streams."""
