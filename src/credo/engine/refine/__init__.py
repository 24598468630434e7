"""Finish against the exact posterior, with draws that start from the Gaussians."""
