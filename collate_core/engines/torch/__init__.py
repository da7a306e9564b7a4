"""The engine for any torch device."""
