"""One module a format, each with `open_archive(path) -> Archive`, imported when a file needs it."""
