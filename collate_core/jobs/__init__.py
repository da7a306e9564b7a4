"""Scan, normalize and pack, composed from the other layers."""
