"""Gaussian factors that stand for rows which a model no longer holds."""
