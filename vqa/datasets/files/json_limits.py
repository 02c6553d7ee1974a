"""Limits on the nesting of JSON and on the length of its numbers.

They are checked on the bytes, before a parser sees them. ijson needs gigabytes for deep nesting,
and crashes on a number of thousands of digits.
"""

from typing import IO

import numpy as np

from vqa.common.errors import VqaError
from vqa.datasets.records import MAX_DIGITS

MAX_DEPTH = 100
_CHUNK_BYTES = 1 << 20
# Every digit becomes 0, and every brace a bracket.
_SIMPLIFIED = bytes.maketrans(b"123456789{}", b"000000000[]")
_NEITHER_QUOTE_NOR_BRACKET = bytes(byte for byte in range(256) if byte not in b'"[]')
_LONG_NUMBER = b"0" * (MAX_DIGITS + 1)


class JsonLimitError(VqaError):
    """JSON is past a limit. The caller adds the file's name to the message."""


class _LimitChecker:
    """Checks one JSON text, which arrives in consecutive chunks."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._unfinished = b""  # a backslash or digits, which the next chunk may continue

    def check(self, chunk: bytes) -> None:
        """Take the next chunk of JSON, and raise if its nesting or a number is past the limit."""
        # Every digit becomes 0, and every brace a bracket. Escapes are dropped, so that each
        # remaining quote opens or closes a string.
        text = self._unfinished + chunk.translate(_SIMPLIFIED)
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        # A trailing backslash or number is carried over, as the next chunk may continue it.
        last_digits = text[len(text.rstrip(b"0")) :]
        self._unfinished = b"\\" if text.endswith(b"\\") else last_digits[:MAX_DIGITS]

        if _LONG_NUMBER in text and _LONG_NUMBER in self._outside_strings(text):
            raise JsonLimitError(f"a number is past the limit of {MAX_DIGITS} digits")
        # Only quotes and brackets matter to the depth.
        marks = text.translate(None, _NEITHER_QUOTE_NOR_BRACKET).replace(b'""', b"")
        self._follow_brackets(self._outside_strings(marks))
        if marks.count(b'"') % 2:
            self._in_string = not self._in_string

    def _outside_strings(self, text: bytes) -> bytes:
        """Remove the strings from a chunk that has no escaped quotes."""
        first_part = 1 if self._in_string else 0
        return b"".join(text.split(b'"')[first_part::2])

    def _follow_brackets(self, brackets: bytes) -> None:
        """Update the depth of nesting, and raise if it passes the limit on the way."""
        if not brackets:
            return
        steps = np.where(np.frombuffer(brackets, np.uint8) == ord("["), 1, -1)
        depths = self._depth + np.cumsum(steps)
        if depths.max() > MAX_DEPTH:
            raise JsonLimitError(f"it is nested past the limit of {MAX_DEPTH} levels")
        self._depth = int(depths[-1])


class CheckedStream:
    """A binary file that checks each chunk of JSON before it hands the chunk to a parser."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._checker = _LimitChecker()

    def read(self, size: int) -> bytes:
        """Read up to `size` bytes, and raise if the JSON so far is past a limit."""
        chunk = self._file.read(size)
        self._checker.check(chunk)
        return chunk


def check_json_limits(text: str) -> None:
    """Raise if a whole JSON text is nested too deeply, or has a number that is too long."""
    if len(text) < _CHUNK_BYTES:
        # This quick test clears nearly every line of JSON Lines.
        simplified = text.encode().translate(_SIMPLIFIED)  # Digits become 0, and braces brackets.
        if simplified.count(b"[") <= MAX_DEPTH and _LONG_NUMBER not in simplified:
            return
    checker = _LimitChecker()
    for start in range(0, len(text), _CHUNK_BYTES):
        checker.check(text[start : start + _CHUNK_BYTES].encode())
