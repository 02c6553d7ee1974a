"""Recognise annotation files by their content."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from vqa.console import warn
from vqa.datasets import own
from vqa.datasets.benchmarks import LAYOUTS
from vqa.datasets.files.reader import read_rows
from vqa.datasets.files.rows import NotAnnotations, column
from vqa.datasets.records import split_word
from vqa.datasets.source import File, Source, split_in_name
from vqa.errors import VqaError
from vqa.files import walk

SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".csv", ".tsv")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_COMPANION = re.compile(r"youtube_mapping\.txt|stopwords\.txt|.*_multiref\.json|(readme|licen).*")


def parse_columns(pairs: Iterable[str]) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        role, _, name = pair.partition("=")
        if role.lower() not in own.NAMES or not name:
            raise VqaError(f"--column is ROLE=NAME, with a role from: {', '.join(own.NAMES)}.")
        columns[role.lower()] = column(name)
    return columns


def recognise(path: Path, columns: Mapping[str, str] | None = None) -> list[Source]:
    columns = columns or {}
    if path.suffix.lower() in _WORKBOOKS:
        raise NotAnnotations(f'{path} is a workbook. Save its sheet as "CSV UTF-8".')
    asked, videos = (
        {columns.get(role, ""), *own.NAMES[role]} - {""} for role in ("question", "video")
    )
    rows = partial(read_rows, path, [asked | {"dialog"}, videos])
    if (first := next(rows(), None)) is None:
        raise NotAnnotations(f"{path} holds no questions. Add a row under its header.")
    file = File(path, first, rows, columns)
    # No benchmark's table holds its own splits.
    with_splits = file.has("split") and first.key is None and not file.has("dialog")
    layouts = (own,) if columns or with_splits else (*LAYOUTS, own)
    sources = next(found for layout in layouts if (found := layout.recognise(file)))
    return [replace(one, benchmark=one.dataset) if one.official else one for one in sources]


def _with_split(source: Source, given: str | None) -> Source:
    split = given or split_in_name(source.path)
    if split is None and source.official:
        raise NotAnnotations(
            f"The name of {source.path} does not say which split it is. Give it as "
            f"--annotations train={source.path} (or val=, test=)."
        )
    return replace(source, split=split or "train", assumed=split is None)


def _among(paths: Iterable[Path], columns: Mapping[str, str]) -> list[Source]:
    sources = []
    for path in paths:
        if path.suffix.lower() in SUFFIXES + _WORKBOOKS and not _COMPANION.fullmatch(
            path.name.lower()
        ):
            try:
                sources += [_with_split(source, None) for source in recognise(path, columns)]
            except NotAnnotations as reason:
                warn(f"Passed over: {reason}")
    return sources


def _named(argument: str, columns: Mapping[str, str]) -> list[Source]:
    label, equals, rest = argument.partition("=")
    split, path = None, Path(argument)
    if equals and not path.exists():
        # Further test sets, such as test8=FILE, are each predicted and scored.
        split, path = split_word(label) or label.lower(), Path(rest).expanduser()
        if not re.fullmatch(r"train|val|test[\w-]*", split):
            raise VqaError(f"In {argument}, the split should be train, val, test or testNAME.")
    if path.is_dir() and split is None:
        inside = (folder / name for folder, _, names in walk(path) for name in names)
        sources = _among((file for file in inside if file.name[0] != "."), columns)
        if not sources:
            raise VqaError(f"{path} holds no annotation file that vqa reads. See docs/data.md.")
        return sources
    if not path.is_file():
        raise VqaError(f"{path} is not a file. Check --annotations.")
    return [_with_split(source, split) for source in recognise(path, columns)]


def _joined(sources: list[Source]) -> list[Source]:
    """A user's files for different splits are one data set, whatever their names."""
    theirs = [source for source in sources if not source.official]
    names = {source.split: source.dataset for source in theirs}
    if len(names) < len(theirs) or "train" not in names:
        return sources
    return [one if one.official else replace(one, dataset=names["train"]) for one in sources]


def _renamed(sources: list[Source], dataset: str) -> list[Source]:
    names = {source.dataset for source in sources}
    if dataset.lower() in names and all(source.official for source in sources):
        # It only chooses among a benchmark's tasks, as in `vqa run`.
        return sources
    return [
        replace(one, dataset=dataset + "-dialogue" * one.dataset.endswith("-dialogue"))
        for one in sources
    ]


def find_sources(
    arguments: Iterable[str],
    nearby: Iterable[Path],
    columns: Mapping[str, str],
    dataset: str | None = None,
) -> list[Source]:
    """The files that were named, and those lying among the videos that they do not displace."""
    named = [source for argument in arguments for source in _named(argument, columns)]
    paths = {source.path.resolve() for source in named}
    found = _among((path for path in nearby if path.resolve() not in paths), columns)
    if not named and (dataset or columns):  # These flags can only mean the files nearby.
        named, found = found, []
    named = _renamed(named, dataset) if dataset else _joined(named)
    found = [replace(source, nearby=True) for source in _joined(found)]
    taken = {(source.dataset, source.split) for source in named}
    sources = named + [source for source in found if (source.dataset, source.split) not in taken]

    slots: dict[tuple[str, str | None], dict[Path, Source]] = defaultdict(dict)
    for source in sources:
        slots[source.dataset, source.split][source.path.resolve()] = source
    for (name, split), files in slots.items():
        if len(files) > 1:
            raise VqaError(
                f"{' and '.join(str(source.path) for source in files.values())} would each be "
                f"the {split} split of {name}. Choose one with --annotations {split}=FILE, or "
                "extract each under its own --dataset NAME."
            )
    return [source for files in slots.values() for source in files.values()]
