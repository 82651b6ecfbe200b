"""Bayesian shape analysis for outlines, surfaces, landmarks and directions."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi are imported on first use, so that reading a file or printing help does not import JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
