"""The priors that users write."""
