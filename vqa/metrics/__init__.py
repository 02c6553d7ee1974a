"""Scores and their uncertainty. Nothing here imports torch."""
