"""From normalization flags to statistics."""
