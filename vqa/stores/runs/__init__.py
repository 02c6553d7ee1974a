"""The folders and JSON files of runs and their evaluations."""
