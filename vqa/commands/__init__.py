"""One module for each command, which reads its arguments, prints text and sets the exit code.

Commands import heavy libraries only when they run, so that `vqa --help` answers at once.
"""
