"""Recognise annotation files by their content."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.common.files import walk
from vqa.datasets import own
from vqa.datasets.benchmarks import LAYOUTS, is_companion
from vqa.datasets.files.parquet_rows import shards
from vqa.datasets.files.reader import SUFFIXES, read_rows
from vqa.datasets.files.rows import NotAnnotations, column
from vqa.datasets.reading import Reading, renamed
from vqa.datasets.records import Question, Record, split_word
from vqa.datasets.source import AnnotationSource, File, split_in_name

_NO_RECORDS = re.compile(r"(readme|licen|~\$).*")


def parse_columns(pairs: Iterable[str], roles: Collection[str] = own.ROLES) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        role, _, name = pair.partition("=")
        if (role := role.strip().lower()) not in roles or not name:
            raise VqaError(f"--column is ROLE=NAME, with a role from: {', '.join(roles)}.")
        columns[role] = (
            ",".join(map(column, name.split(","))) if role == "answers" else column(name)
        )
    return columns


def _as_asked(source: AnnotationSource, reading: Reading) -> Iterator[tuple[str | None, Record]]:
    """The choices that mean the same in every layout."""
    for split, record in source.read():
        if reading.video_names:
            record = replace(record, video=renamed(record.video, reading.video_names))
        if isinstance(record, Question):
            if record.path and reading.video_names:
                record = replace(record, path=renamed(record.path, reading.video_names))
            if record.answer and record.answer.lower() in reading.unlabelled:
                record = replace(record, answer=None)
        elif record.references and all(
            one.lower() in reading.unlabelled for one in record.references
        ):
            record = replace(
                record, turns=(*record.turns[:-1], (record.turns[-1][0], None)), references=()
            )
        yield split, record


def recognise(path: Path, reading: Reading | None = None) -> list[AnnotationSource]:
    reading, path = reading or Reading(), shards(path)[0]
    columns = reading.columns
    asked, videos = (
        {columns.get(role, ""), *own.NAMES[role]} - {""} for role in ("question", "video")
    )
    rows = partial(read_rows, path, [asked | {"dialog"}, videos])
    if (first := next(rows(), None)) is None:
        raise NotAnnotations(f"{path} holds no questions. Add a row under its header.")
    file = File(path, first, rows, reading)
    # No benchmark's table holds its own splits.
    with_splits = file.has("split") and first.key is None and not file.has("dialog")
    layouts = (own,) if columns or with_splits else (*LAYOUTS, own)
    sources = next(found for layout in layouts if (found := layout.recognise(file)))
    return [
        replace(
            one,
            read=partial(_as_asked, one, reading),
            reading=reading,
            benchmark=one.dataset if one.official else None,
        )
        for one in sources
    ]


def again(source: AnnotationSource, reading: Reading) -> AnnotationSource:
    """The same file in the same place of the same data set, read in another way."""
    twin = next(one for one in recognise(source.path, reading) if one.benchmark == source.benchmark)
    return replace(source, read=twin.read, reading=reading)


def _with_split(source: AnnotationSource, given: str | None) -> AnnotationSource:
    split = given or split_in_name(source.path)
    if split is None and source.official:
        raise NotAnnotations(
            f"The name of {source.path} does not say which split it is. Give it as "
            f"--annotations train={source.path} (or val=, test=)."
        )
    return replace(source, split=split or "train", assumed=split is None)


def _among(paths: Iterable[Path], reading: Reading) -> list[AnnotationSource]:
    sources = []
    for path in paths:
        if (
            path.suffix.lower() in SUFFIXES
            and not _NO_RECORDS.fullmatch(path.name.lower())
            and not is_companion(path)
        ):
            try:
                sources += [_with_split(source, None) for source in recognise(path, reading)]
            except NotAnnotations as reason:
                warn(f"Passed over: {reason}")
    return sources


def _named(argument: str, reading: Reading) -> list[AnnotationSource]:
    label, equals, rest = argument.partition("=")
    split, path = None, Path(argument)
    if equals and not path.exists():
        # Further test sets, such as test8=FILE, are each predicted and scored.
        split, path = split_word(label) or label.lower(), Path(rest).expanduser()
        if not re.fullmatch(r"train|val|test[\w-]*", split):
            raise VqaError(f"In {argument}, the split should be train, val, test or testNAME.")
    if path.is_dir() and split is None:
        inside = (folder / name for folder, _, names in walk(path) for name in names)
        sources = _among((file for file in inside if file.name[0] != "."), reading)
        if not sources:
            raise VqaError(f"{path} holds no annotation file that vqa reads. See docs/data.md.")
        return sources
    if not path.is_file():
        raise VqaError(f"{path} is not a file. Check --annotations.")
    return [_with_split(source, split) for source in recognise(path, reading)]


def _joined(sources: list[AnnotationSource]) -> list[AnnotationSource]:
    """A user's files for different splits are one data set, whatever their names."""
    theirs = [source for source in sources if not source.official]
    theirs = list({(one.path, one.split): one for one in theirs}.values())  # Shards are one file.
    names = {source.split: source.dataset for source in theirs}
    if len(names) < len(theirs) or "train" not in names:
        return sources
    return [one if one.official else replace(one, dataset=names["train"]) for one in sources]


def _renamed(sources: list[AnnotationSource], dataset: str) -> list[AnnotationSource]:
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
    reading: Reading,
    dataset: str | None = None,
) -> list[AnnotationSource]:
    """The files that were named, and those lying among the videos that they do not displace."""
    named = [source for argument in arguments for source in _named(argument, reading)]
    paths = {source.path.resolve() for source in named}
    found = _among((path for path in nearby if path.resolve() not in paths), reading)
    if not named and (dataset or reading.columns):  # These flags can only mean the files nearby.
        named, found = found, []
    named = _renamed(named, dataset) if dataset else _joined(named)
    found = [replace(source, nearby=True) for source in _joined(found)]
    taken = {(source.dataset, source.split) for source in named}
    sources = named + [source for source in found if (source.dataset, source.split) not in taken]

    slots: dict[tuple[str, str | None], dict[Path, AnnotationSource]] = defaultdict(dict)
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
