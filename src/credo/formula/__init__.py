"""The door for formulas and tables."""
