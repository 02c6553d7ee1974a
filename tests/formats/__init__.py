"""`python -m tests.formats FILE.zip` freezes a store and runs in today's formats.

Add a file for each new format version. Never rewrite an old one: it stands for users' data.
"""
