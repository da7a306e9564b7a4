"""One module a format, each with `open_image(file) -> Image`, imported when a file needs it."""
