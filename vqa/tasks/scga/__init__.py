"""SCGA as a task."""
