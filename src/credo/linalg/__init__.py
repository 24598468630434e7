"""Gaussian factors, their precision matrices, and the factorisations of those."""
