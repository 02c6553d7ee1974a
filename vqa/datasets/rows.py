"""Any annotation file as a stream of rows that know where they came from."""

import codecs
import csv
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

import ijson

from vqa.datasets.records import MAX_TEXT_CHARACTERS, split_word
from vqa.errors import VqaError

HEADER_WITHIN_ROWS = 30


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
    except OSError as error:
        raise VqaError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def load_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_text(encoding="utf-8-sig"))


def _json_stream(path: Path) -> IO[bytes]:
    file = path.open("rb")
    file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
    return file


def _json_row(path: Path, where: str, value: Any, key: str | None = None) -> Row:
    if not isinstance(value, dict):
        raise NotAnnotations(f"{path}, {where}: expected an object with named fields.")
    return Row(path, where, {column(name): cell for name, cell in value.items()}, key)


def _json_shape(path: Path, wanted: Collection[str]) -> str | None:
    """ijson's prefix for the records, "" for an object keyed by id, or None for JSON Lines."""
    with _json_stream(path) as file, suppress(ijson.JSONError):  # The reader says what is wrong.
        for prefix, event, value in islice(ijson.parse(file, multiple_values=True), 5000):
            if event == "end_map" and not prefix:
                break
            if event == "start_array" and not prefix:
                return "item"
            if event == "map_key" and column(value) in wanted:
                if not prefix:
                    break
                return prefix if prefix.endswith(".item") else ""
    return None


def _lists(value: Any, wanted: Collection[str], name: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Every list of records in a document, with the key that it stands under."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lists(inner, wanted, key)
    elif isinstance(value, list):
        if any(column(key) in wanted for one in value if isinstance(one, dict) for key in one):
            yield name, value
        else:
            for inner in value:
                yield from _lists(inner, wanted, name)


def _json_rows(path: Path, wanted: Collection[str]) -> Iterator[Row]:
    prefix = _json_shape(path, wanted)
    if prefix is None and path.suffix.lower() == ".json" and _spans_lines(path):
        yield _json_row(path, "its top level", load_json(path))
    elif prefix is None:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    if line.strip():
                        yield _json_row(path, f"line {number}", json.loads(line))
                except json.JSONDecodeError as error:
                    raise VqaError(
                        f"{path}, line {number}: not valid JSON ({error.msg}). JSON Lines holds "
                        "one whole object on each line."
                    ) from None
    elif prefix.endswith(".item"):
        for name, records in _lists(load_json(path), wanted):
            for number, value in enumerate(records, 1):
                row = _json_row(path, f"record {number} of {name}", value)
                if split_word(name):
                    row.cells.setdefault("split", name)
                yield row
    else:
        with _json_stream(path) as file:
            if prefix:
                for number, value in enumerate(ijson.items(file, prefix, use_float=True), 1):
                    yield _json_row(path, f"record {number}", value)
            else:
                for key, value in ijson.kvitems(file, "", use_float=True):
                    yield _json_row(path, f"record {key}", value, key)


def _spans_lines(path: Path) -> bool:
    with path.open(encoding="utf-8-sig") as lines:
        return not next((line for line in lines if line.strip()), "").rstrip().endswith("}")


def _cells(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _find_header(path: Path, is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(iter(lambda: file.readline(100_000), ""), HEADER_WITHIN_ROWS))
    widest: list[str] = []
    for number, line in enumerate(top):
        for delimiter in ",\t;|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(names := [column(cell) for cell in cells]):
                return number, delimiter, names
            widest = max(widest, cells, key=len)
    raise NotAnnotations(
        f"{path} has no header row with the columns needed (its widest row is: "
        f"{', '.join(widest)[:200]}). Rename them, or map them with --column question=NAME "
        "--column video=NAME --column answer=NAME."
    )


def _table_rows(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    above, delimiter, names = _find_header(path, is_header)
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise VqaError(f"{path}: two columns are named {repeated[0]}. Rename one.")
    width = max(index for index, name in enumerate(names, 1) if name)
    number = above + 1
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            for number, cells in enumerate(
                _cells(islice(file, above + 1, None), delimiter), above + 2
            ):
                if not "".join(cells).strip() or _repeats(cells, names, width):
                    continue
                padded = cells + [""] * (len(names) - len(cells))
                row = Row(path, f"row {number}", dict(zip(names, padded, strict=False)))
                if "".join(cells[width:]).strip():
                    raise row.error(
                        f"it has more cells than the header's {width}. Put quotes around text "
                        f"that holds {delimiter!r}."
                    )
                yield row
        except csv.Error as error:
            raise VqaError(
                f"{path}, row {number + 1}: a quote is not closed or is misplaced ({error}). "
                "Put the whole cell in quotes, and double the quotes inside it."
            ) from None


def _repeats(cells: list[str], names: list[str], width: int) -> bool:
    """Whether a row is the header again, as when two files are pasted together."""
    return len(cells) >= width and all(column(cells[i]) == names[i] for i in reversed(range(width)))


def read_rows(path: Path, groups: Iterable[Collection[str]]) -> Iterator[Row]:
    """The records of a JSON, JSON Lines or delimited file.

    A header names a column from each of `groups`; the first group marks a JSON record.
    """
    groups = list(groups)
    with reading(path):
        with path.open(encoding="utf-8-sig") as file:
            start = file.read(4096).lstrip()
        if re.match(r'\{\s*["}]|\[\s*[{\]]', start):
            yield from _json_rows(path, groups[0])
        elif path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            raise NotAnnotations(
                f"{path} starts with {start[:20]!r}, not with JSON records. Give one that does."
            )
        else:
            yield from _table_rows(path, lambda names: all(set(g) & set(names) for g in groups))


def first_of(cells: Mapping[str, Any], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in cells), None)
