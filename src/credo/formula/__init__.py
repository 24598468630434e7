"""The formula language: text and a table in, rows and terms out."""
