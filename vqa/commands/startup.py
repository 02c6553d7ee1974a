"""A message for the first seconds of a command, which go to importing torch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from vqa.common.console import warn, working
from vqa.common.process import is_first_process


@contextmanager
def announce_loading() -> Iterator[None]:
    """Wrap slow imports, and tell the user on stderr that they are in progress.

    If torch is still to be imported, a line is printed at once. More lines follow if the block is
    slow, as on a cluster's shared file system. Only the first process of a job prints them.
    """
    if is_first_process() and "torch" not in sys.modules:
        warn("Loading PyTorch and other libraries.")
    with working("Loading libraries", quiet=not is_first_process()):
        yield
