"""Outline extraction from silhouette images."""
