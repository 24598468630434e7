"""Posteriors and predictive distributions."""
