"""The checks of `vqa doctor`, which find a machine's problems before a job waits hours for it.

Each check imports the libraries that it tests, so that a broken library fails only that check.
"""
