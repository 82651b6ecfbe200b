"""Samplers and posterior summaries for Dirichlet-process mixtures."""
