"""Gibbs blocks and Monte-Carlo EM for the hierarchical model."""
