"""Metrics and their uncertainty. `table.py` lists them all. Nothing here imports torch."""
