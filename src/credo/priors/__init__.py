"""Priors: as users write them, and as the maths needs them."""
