"""Gaussian variational inference by products with the rows, for many coefficients."""
