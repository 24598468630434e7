"""Predictive distributions for new rows: from draws, or in closed form where that pays."""
