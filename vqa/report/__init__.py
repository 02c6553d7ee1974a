"""Metrics, tables and figures. Nothing here imports torch."""
