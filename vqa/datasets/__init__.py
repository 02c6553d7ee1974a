"""Each benchmark's own files, as typed records. `layouts.py` lists the readers."""
