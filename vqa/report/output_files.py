"""Checking the name of a file that the report is to write, so that no other work is lost."""

from collections.abc import Callable, Sequence
from pathlib import Path

from vqa.common.errors import VqaError


def check_output_path(
    path: Path, *, flag: str, suffixes: Sequence[str], is_ours: Callable[[Path], bool]
) -> None:
    """Raise unless the path has one of the suffixes, and is new, empty or an earlier output."""
    if path.suffix.lower() not in suffixes:
        raise VqaError(f"Give {flag} a name that ends in {' or '.join(suffixes)}, not {path}.")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_ours(path))):
        raise VqaError(
            f"{path} was not written by `vqa report {flag}`, and is left as it is. Give {flag} "
            "another name."
        )
