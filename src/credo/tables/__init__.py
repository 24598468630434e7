"""Reading tables, from memory and from files, and writing CSV."""
