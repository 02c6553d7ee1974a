"""DSR as a task."""
