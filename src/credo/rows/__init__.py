"""Rows of data, and the sums that are taken over them."""
