"""Planning a study by simulation."""
