"""Reading annotation files into typed records. `layouts.py` finds the right reader for a file."""
