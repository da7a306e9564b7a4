"""What is on disk: shards, checksums, manifest, listing, journal, and the swap that makes a pack appear."""
