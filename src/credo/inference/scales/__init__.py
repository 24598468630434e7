"""The integral over the unknown scales."""
