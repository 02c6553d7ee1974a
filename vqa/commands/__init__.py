"""A file a command: arguments in, text and exit codes out. Stages are imported when they run."""
