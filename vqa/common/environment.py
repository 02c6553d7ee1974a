"""Environment variables that hold for one block of code."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a block, and restore the whole environment after it.

    Variables that a library sets inside the block are undone as well.
    """
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for added_name in os.environ.keys() - original.keys():
            del os.environ[added_name]
        os.environ.update(original)
