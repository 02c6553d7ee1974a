"""A row of an annotation file, which knows where it came from and words its own errors."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import ijson

from vqa.common.errors import VqaError
from vqa.datasets.records import MAX_TEXT_CHARACTERS

MAX_UNPACKED_BYTES = 1 << 30


def check_unpacked(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise VqaError(
            f"{path} unpacks to more than the limit of 1 GB. Split it, or save it as JSON Lines."
        )


class NotAnnotations(VqaError):
    """The file is something else. In a folder, it is passed over."""


@lru_cache(maxsize=4096)
def column(name: str) -> str:
    """`Video ID`, `video-id` and `videoId` are all `video_id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    where: str
    cells: dict[str, Any]
    key: str | None = None  # in a JSON object keyed by id

    def error(self, problem: str) -> VqaError:
        return VqaError(f"{self.path}, {self.where}: {problem}")

    def clean(self, value: Any, name: str) -> str | None:
        if isinstance(value, dict | list):
            raise self.error(f"`{name}` should be one piece of text, not a list or object.")
        if isinstance(value, bool):
            value = str(value).lower()
        elif isinstance(value, float) and math.isnan(value):  # How pandas writes an empty cell.
            value = None
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        text = "" if value is None else " ".join(str(value).split())
        if len(text) > MAX_TEXT_CHARACTERS:
            raise self.error(f"`{name}` is past the limit of {MAX_TEXT_CHARACTERS:,} characters.")
        return text or None

    def optional(self, name: str) -> str | None:
        return self.clean(self.cells.get(name), name)

    def text(self, name: str) -> str:
        if (text := self.optional(name)) is None:
            raise self.error(f"`{name}` is empty or missing. Fill it in, or delete the row.")
        return text

    def name(self, name: str) -> str:
        """A file's name, whose inner spaces matter."""
        value = self.cells.get(name)
        return value.strip() if isinstance(value, str) and value.strip() else self.text(name)

    def choice(self, name: str, options: int) -> int | None:
        """An option's number, from 0; None in an unlabelled set."""
        if (text := self.optional(name)) is None:
            return None
        if (number := whole_number(text)) is None or number >= options:
            raise self.error(f"`{name}` is {text}, and should be from 0 to {options - 1}.")
        return number


def whole_number(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]+)([.,]0{1,2})?", text)
    return int(match[1]) if match else None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise NotAnnotations(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or JSON.') from None
    except (ijson.JSONError, json.JSONDecodeError) as error:
        cause = str(error).splitlines()[0]
        raise VqaError(
            f"{path} is not whole, valid JSON ({cause}). Mend or copy it again."
        ) from None
    except RecursionError:
        raise VqaError(f"{path} is nested too deeply to be records. Give another file.") from None
    except OSError as error:
        raise VqaError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def load_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_text(encoding="utf-8-sig"))


def first_of(cells: Mapping[str, Any], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in cells), None)
