"""Messages and progress reports: a bar on a terminal, and plain lines in a batch log."""

import json
import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

# Control characters, marks that reverse the direction of text, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

WORKING_SILENT_SECONDS = 3.0
FIRST_INTERVAL_SECONDS = 5.0
LONGEST_INTERVAL_SECONDS = 30.0
INTERVAL_GROWTH = 1.2

_working_lock = threading.Lock()  # Held by the outermost `working` block.


def escape_control_characters(text: object) -> str:
    """Return the text with control characters escaped, so that they cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0]).strip("'"), str(text))


def say(message: object) -> None:
    """Print a line to stdout at once, with control characters escaped."""
    # The line is written in one piece, so that another thread cannot print into its middle.
    print(escape_control_characters(message) + "\n", end="", flush=True)


def warn(message: object) -> None:
    """Print a line to stderr at once, with control characters escaped."""
    print(escape_control_characters(message) + "\n", end="", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def silence_logger(library: str) -> Iterator[None]:
    """Hide a library's log messages, except critical ones, while the block runs."""
    logger = logging.getLogger(library)
    previous_level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun in the singular or plural: "1 video", "1,200 videos"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_duration(seconds: float) -> str:
    """Format a length of time in a readable unit: "45 s", "12 min" or "2.5 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = seconds / 60
    if minutes < 90:
        return f"{minutes:.0f} min"
    return f"{seconds / 3600:.1f} h"


def format_bytes(byte_count: float) -> str:
    """Format a number of bytes in decimal units, such as "1.5 GB"."""
    from rich.filesize import decimal

    return decimal(int(byte_count))


def report_intervals() -> Iterator[float]:
    """Yield the seconds to wait between log lines. They grow, so that a long job logs little."""
    interval = FIRST_INTERVAL_SECONDS
    while True:
        yield interval
        interval = min(interval * INTERVAL_GROWTH, LONGEST_INTERVAL_SECONDS)


@contextmanager
def _reporting(report: Callable[[], None], first_delay: float) -> Iterator[None]:
    """Call `report` from a background thread, at growing intervals, while the block runs."""
    finished = threading.Event()

    def report_until_finished() -> None:
        """Wait and report, again and again, until the `finished` event is set."""
        intervals = report_intervals()
        delay = first_delay
        while not finished.wait(delay):
            try:
                report()
            except OSError:  # The output was closed, as by `| head`.
                return
            delay = next(intervals)

    thread = threading.Thread(target=report_until_finished, name="vqa-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def working(label: str, *, quiet: bool = False) -> Iterator[None]:
    """Print the label and the elapsed time to stderr every so often, while a slow block runs.

    Use it for a call that has no units to count. A block that ends within a few seconds prints
    nothing, and so does a block inside another `working` block.
    """
    if quiet or not _working_lock.acquire(blocking=False):
        yield
        return
    start_time = time.monotonic()

    def print_elapsed_time() -> None:
        warn(f"{label}: {format_duration(time.monotonic() - start_time)} so far")

    try:
        with _reporting(print_elapsed_time, WORKING_SILENT_SECONDS):
            yield
    finally:
        _working_lock.release()


class Progress:
    """A context manager that shows how many units of work are done, their rate and the time left.

    On a terminal it draws a bar. Otherwise it prints lines to stdout on a timer, so that a log
    shows signs of life even when a single unit takes minutes. `done` is the number of units that
    an earlier, interrupted job finished.
    """

    def __init__(
        self, label: str, total: int, unit: str, *, quiet: bool = False, done: int = 0
    ) -> None:
        """Prepare to count up to `total` units, of which `done` were finished by an earlier job."""
        from rich import progress

        self.label = label
        self.total = total
        self.unit = unit
        self.quiet = quiet
        self.done = done
        self._done_at_start = done
        self._start_time = time.monotonic()
        self._cleanup = ExitStack()
        self._draws_bar = not quiet and sys.stdout.isatty()
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            transient=True,
            disable=not self._draws_bar,
        )
        self._bar_task = self._bar.add_task(
            escape_control_characters(label), total=total, completed=done, status=""
        )

    def __enter__(self) -> Self:
        """Start the bar on a terminal, or the timer that prints log lines elsewhere."""
        if self._draws_bar:
            self._cleanup.enter_context(self._bar)
        elif not self.quiet:
            self._cleanup.enter_context(_reporting(self._print_status, FIRST_INTERVAL_SECONDS))
        return self

    def __exit__(self, *exception: object) -> None:
        """Stop the bar or the timer."""
        self._cleanup.close()

    def advance(self, count: int = 1) -> None:
        """Record that `count` more units are finished."""
        self.done += count
        if self._draws_bar:
            self._bar.update(self._bar_task, completed=self.done, status=self._status())

    def _status(self) -> str:
        """Describe the progress so far, as in "30/120 videos, 2.00/s, 45 s left"."""
        counts = f"{self.done:,}/{self.total:,} {self.unit}"
        elapsed = max(time.monotonic() - self._start_time, 1e-6)
        newly_done = self.done - self._done_at_start
        if newly_done == 0:
            return f"{counts}, {format_duration(elapsed)} so far"
        rate = newly_done / elapsed
        speed = f"{rate:,.2f}/s" if rate >= 0.1 else f"{format_duration(1 / rate)} each"
        return f"{counts}, {speed}, {format_duration((self.total - self.done) / rate)} left"

    def _print_status(self) -> None:
        say(f"{self.label}: {self._status()}")
