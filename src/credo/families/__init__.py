"""Likelihoods, as functions of the linear predictor."""
