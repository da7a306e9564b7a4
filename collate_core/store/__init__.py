"""The format on disk: rows to bytes, manifest, checksums, journal, commit."""
