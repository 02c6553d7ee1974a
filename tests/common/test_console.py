"""Progress reports in a batch log, with the intervals shrunk to milliseconds."""

import threading
import time
from itertools import islice
from types import SimpleNamespace

import pytest

from vqa.common import console
from vqa.common.console import Progress, working


@pytest.fixture
def short_intervals(monkeypatch):
    for name in ("WORKING_SILENT_SECONDS", "FIRST_INTERVAL_SECONDS", "LONGEST_INTERVAL_SECONDS"):
        monkeypatch.setattr(console, name, 0.005)


@pytest.fixture
def clock(monkeypatch):
    """A clock that shows `clock.seconds`, which the test sets."""
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


@pytest.fixture
def log(monkeypatch):
    """The lines that are printed to stdout and to stderr."""
    log = SimpleNamespace(stdout=[], stderr=[])
    monkeypatch.setattr(console, "say", log.stdout.append)
    monkeypatch.setattr(console, "warn", log.stderr.append)
    return log


def wait_for(line, lines):
    deadline = time.monotonic() + 30
    while line not in lines:
        assert time.monotonic() < deadline, f"{line!r} is not among {set(lines)}"
        time.sleep(0.005)


def test_intervals_grow_from_five_seconds_to_thirty():
    intervals = list(islice(console.report_intervals(), 50))
    assert intervals == sorted(intervals)
    assert (intervals[0], intervals[1], intervals[-1]) == (5, 6, 30)


def test_quick_work_prints_nothing(log):
    with working("Loading"), Progress("Parsing", 2, "questions") as progress:
        progress.advance(2)
    assert log.stdout == log.stderr == []


def test_slow_work_prints_the_elapsed_time_to_stderr(short_intervals, clock, log):
    with working("Loading"):
        clock.seconds = 4
        wait_for("Loading: 4 s so far", log.stderr)
        clock.seconds = 120
        wait_for("Loading: 2 min so far", log.stderr)
    assert log.stdout == []


def test_only_the_outermost_working_block_prints(short_intervals, clock, log):
    with working("Outer"), working("Inner"):
        for seconds in (1, 2, 3):
            clock.seconds = seconds
            wait_for(f"Outer: {seconds} s so far", log.stderr)
    assert all(line.startswith("Outer") for line in log.stderr)


def test_an_error_stops_the_reports_and_later_blocks_still_print(short_intervals, clock, log):
    with pytest.raises(KeyError), working("Failing"), Progress("Parsing", 2, "questions"):
        raise KeyError
    assert "vqa-progress" not in [thread.name for thread in threading.enumerate()]
    with working("Later"):
        wait_for("Later: 0 s so far", log.stderr)


def test_progress_prints_even_while_no_unit_finishes(short_intervals, clock, log):
    with Progress("Extracting", 12, "videos", done=2) as progress:
        clock.seconds = 50
        wait_for("Extracting: 2/12 videos, 50 s so far", log.stdout)
        clock.seconds = 60
        progress.advance()
        wait_for("Extracting: 3/12 videos, 60 s each, 9 min left", log.stdout)
        progress.advance(8)
        wait_for("Extracting: 11/12 videos, 0.15/s, 7 s left", log.stdout)


def test_quiet_reports_print_nothing(short_intervals, log):
    with working("Loading", quiet=True), Progress("Parsing", 2, "questions", quiet=True):
        time.sleep(0.05)
    assert log.stdout == log.stderr == []


def test_control_characters_are_escaped(capsys):
    console.say("red\x1b[31m\u202e\ttext")
    assert capsys.readouterr().out == "red\\x1b[31m\\u202e\ttext\n"
