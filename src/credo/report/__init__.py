"""Printed summaries, plots and the report page."""
