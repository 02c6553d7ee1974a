"""Errors that a user can act on, and helpers for wording them."""

from collections.abc import Iterable, Mapping
from typing import Any

# The advice that follows a permission error.
PERMISSION_ADVICE = (
    "If a colleague made that store or run, ask them for `chmod -R g+rwX FOLDER && chmod g+s "
    "FOLDER`, with a group that you share. Otherwise check the path."
)

# The CPU's allocator, CUDA itself, cuBLAS and cuDNN report a lack of memory as a RuntimeError.
_OUT_OF_MEMORY_PHRASES = (
    "DefaultCPUAllocator",
    "out of memory",
    "_ALLOC_FAILED",
    "ALLOCATION_FAILED",
)


class VqaError(Exception):
    """An error that is shown without a traceback. Its message gives the cause and the remedy."""


class VideoError(VqaError):
    """One video cannot be used. The other videos are unaffected."""


class DamageError(VqaError):
    """Something in a store or a run is missing or fails its checksum."""

    def __init__(self, fault: str, message: str = "") -> None:
        """`fault` says only what is wrong. `message` adds where it is and what to do about it."""
        super().__init__(message or fault)
        self.fault = fault


class RecipeError(VqaError):
    """Two sets of features must match, but were extracted with different settings."""


class Stopped(VqaError):
    """A signal ended the work after its state was saved, so the same command resumes it."""

    def __init__(self, signal: int, saved: str) -> None:
        """`signal` is the signal's number, and `saved` is a clause that says what was saved."""
        super().__init__(f"Stopped by a signal; {saved}. Run the same command to resume.")
        self.signal = signal


def list_first_few(names: Iterable[object], limit: int = 5) -> str:
    """List the first `limit` names and count the rest, as in "a, b, c and 12 more"."""
    texts = [str(name) for name in names]
    listing = ", ".join(texts[:limit])
    if len(texts) > limit:
        return f"{listing} and {len(texts) - limit:,} more"
    return listing


def describe_differences(
    old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = ""
) -> list[str]:
    """Describe each value that differs between two nested mappings: "train.seed was 0, now 1".

    `prefix` is the dotted path of the enclosing keys, which the recursive calls pass down.
    """
    descriptions = []
    for key in {**old, **new}:
        old_value = old.get(key)
        new_value = new.get(key)
        if isinstance(old_value, Mapping) and isinstance(new_value, Mapping):
            descriptions += describe_differences(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value:
            descriptions.append(f"{prefix}{key} was {old_value}, now {new_value}")
    return descriptions


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an exception means that the GPU's or the machine's memory ran out."""
    # torch's class is recognised by its name, so that torch need not be imported.
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(
        phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES
    )
