"""Messages and progress: a bar on a terminal, plain lines in a batch log."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
LOG_EVERY_SECONDS = 30


def plain(text: object) -> str:
    """Users' text with control characters spelled out, so that it cannot drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(message: object) -> None:
    print(plain(message), flush=True)


def warn(message: object) -> None:
    print(plain(message), file=sys.stderr, flush=True)


@contextmanager
def silenced(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def counted(count: int, noun: str) -> str:
    """As in "1 video" and "1,200 videos"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))


class Progress:
    """Counts finished units, with their rate and the time left."""

    def __init__(
        self, label: str, total: int, unit: str, *, quiet: bool = False, done: int = 0
    ) -> None:
        from rich import progress

        self.label, self.total, self.unit, self.quiet = label, total, unit, quiet
        self.done = self.done_before = done
        self.began = self.logged = time.monotonic()
        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            transient=True,
            disable=quiet or not sys.stdout.isatty(),
        )
        self.task = self.bar.add_task(plain(label), total=total, completed=done, status="")

    def __enter__(self) -> Self:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        rate = max(self.done - self.done_before, 1) / max(now - self.began, 1e-6)
        left = duration((self.total - self.done) / rate)
        status = f"{self.done:,}/{self.total:,} {self.unit}, {rate:,.2f}/s, {left} left"
        if not self.bar.disable:
            self.bar.update(self.task, completed=self.done, status=status)
        elif not self.quiet and now - self.logged >= LOG_EVERY_SECONDS:
            self.logged = now
            say(f"{self.label}: {status}")
