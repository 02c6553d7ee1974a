"""Errors that a user can act on, and helpers for wording them."""

from collections.abc import Iterable, Mapping
from typing import Any

SHARING = (
    "If a colleague made that store or run, ask them for `chmod -R g+rwX FOLDER && chmod g+s "
    "FOLDER`, with a group that you share. Otherwise check the path."
)


class VqaError(Exception):
    """The work stopped. The message gives the cause and the remedy."""


class VideoError(VqaError):
    """One video cannot be used; the others are unaffected."""


class DamageError(VqaError):
    """Something in a store or a run is missing or fails its checksum."""

    def __init__(self, fault: str, message: str = "") -> None:
        super().__init__(message or fault)
        self.fault = fault  # alone, without its place or remedy


class RecipeError(VqaError):
    """Features were made in another way than those that they should go with."""


class Stopped(VqaError):
    """A signal ended the work, which is saved: the same command goes on with it."""

    def __init__(self, signal: int, saved: str) -> None:
        super().__init__(f"Stopped by a signal; {saved}. Run the same command to resume.")
        self.signal = signal


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def differences(was: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Each setting that differs between two nested mappings, in words."""
    found = []
    for key in dict.fromkeys([*was, *now]):
        old, new = was.get(key), now.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found += differences(old, new, f"{prefix}{key}.")
        elif old != new:
            found.append(f"{prefix}{key} was {old}, now {new}")
    return found


def out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch has no type for it."""
    named = type(error).__name__ == "OutOfMemoryError" or isinstance(error, MemoryError)
    return named or (isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error))
