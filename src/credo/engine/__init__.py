"""From a model and its rows to a posterior. Start at `infer.py`."""
