"""Many small fits of one model at once. Every array has a first axis with a place for each fit."""
