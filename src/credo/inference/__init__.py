"""From a prior and the data to a posterior. Start at `plan.py`."""
