"""Rows from the files that people have, whatever their format."""
