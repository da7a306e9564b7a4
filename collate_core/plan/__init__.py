"""Integers only: splits, windows, and which sample goes in which row."""
