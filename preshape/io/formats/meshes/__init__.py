"""Mesh formats and their shared topology."""
