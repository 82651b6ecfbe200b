"""Dirichlet-process mixtures, their kernels and their priors."""
