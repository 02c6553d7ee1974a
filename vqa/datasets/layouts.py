"""Finding annotation files, and recognising the layout of each by its content."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.common.files import walk
from vqa.datasets import sheet_columns, sheets
from vqa.datasets.benchmarks import READERS, is_companion
from vqa.datasets.files.parquet_rows import find_shards
from vqa.datasets.files.reader import ANNOTATION_SUFFIXES, read_rows
from vqa.datasets.files.rows import NotAnnotationsError, normalise_column_name
from vqa.datasets.read_options import ReadOptions, rename_video
from vqa.datasets.records import Question, Record, split_named_by
from vqa.datasets.source import AnnotationFile, AnnotationSource, SplitRecords, split_in_name

_IGNORED_PREFIXES = ("readme", "licen", "~$")  # Excel's lock files start with ~$.


def parse_columns(
    arguments: Iterable[str], roles: Collection[str] = sheet_columns.ROLES
) -> dict[str, str]:
    """Parse --column ROLE=NAME arguments into a map from roles to normalised column names.

    The role `answers` takes several names, which stay separated by commas.
    """
    columns = {}
    for argument in arguments:
        role, _, name = argument.partition("=")
        role = role.strip().lower()
        if role not in roles or not name:
            raise VqaError(f"--column is ROLE=NAME, with a role from: {', '.join(roles)}.")
        if role == "answers":
            columns[role] = ",".join(normalise_column_name(part) for part in name.split(","))
        else:
            columns[role] = normalise_column_name(name)
    return columns


def recognise(path: Path, reading: ReadOptions | None = None) -> list[AnnotationSource]:
    """Recognise a file as a benchmark's or as the user's own sheet, and return its data sets.

    A file holds one data set, except TVQA with subtitles, which is also one of dialogues.
    """
    reading = reading or ReadOptions()
    file = _open_annotation_file(find_shards(path)[0], reading)
    sources = _recognise_benchmark(file) or sheets.recognise(file)
    return [
        replace(
            source,
            read=partial(_read_with_options, source, reading),
            reading=reading,
            benchmark=source.dataset if source.official else None,
        )
        for source in sources
    ]


def with_read_options(source: AnnotationSource, reading: ReadOptions) -> AnnotationSource:
    """Return a copy of a source that reads its file with other options.

    The copy keeps the source's data set and split.
    """
    candidates = recognise(source.path, reading)
    counterpart = next(other for other in candidates if other.benchmark == source.benchmark)
    return replace(source, read=counterpart.read, reading=reading)


def _open_annotation_file(path: Path, reading: ReadOptions) -> AnnotationFile:
    """Read the first row of a file, from which its layout is recognised. Refuse an empty file."""
    question_names = sheet_columns.accepted_names("question", reading) | {"dialog"}
    video_names = sheet_columns.accepted_names("video", reading)
    read_file = partial(read_rows, path, [question_names, video_names])
    first_row = next(read_file(), None)
    if first_row is None:
        raise NotAnnotationsError(f"{path} holds no questions. Add a row under its header.")
    return AnnotationFile(path, first_row, read_file, reading)


def _recognise_benchmark(file: AnnotationFile) -> list[AnnotationSource]:
    """Return the sources of the first benchmark that recognises the file, or an empty list."""
    is_table = file.first_row.key is None and not file.has_columns("dialog")
    # No benchmark needs --column, and no benchmark's table has a split column.
    if file.reading.columns or (is_table and file.has_columns("split")):
        return []
    for reader in READERS:
        if sources := reader.recognise(file):
            return sources
    return []


def _read_with_options(source: AnnotationSource, reading: ReadOptions) -> SplitRecords:
    """Yield a source's records, with --video-names and --unlabelled applied to them."""
    for split, record in source.read():
        if reading.video_names:
            record = _rename_video(record, reading.video_names)
        if reading.unlabelled:
            record = _remove_placeholder_label(record, reading.unlabelled)
        yield split, record


def _rename_video(record: Record, pattern: str) -> Record:
    """Apply a --video-names pattern to a record's video, and to its path if it has one."""
    record = replace(record, video=rename_video(record.video, pattern))
    if isinstance(record, Question) and record.path:
        return replace(record, path=rename_video(record.path, pattern))
    return record


def _remove_placeholder_label(record: Record, placeholders: Collection[str]) -> Record:
    """Return the record without its label, if that label is only a placeholder such as "na"."""
    if isinstance(record, Question):
        if record.answer and record.answer.lower() in placeholders:
            return replace(record, answer=None)
        return record
    if record.references and all(text.lower() in placeholders for text in record.references):
        *history, (last_question, _) = record.turns
        return replace(record, turns=(*history, (last_question, None)), references=())
    return record


def find_sources(
    arguments: Iterable[str],
    nearby: Iterable[Path],
    reading: ReadOptions,
    dataset: str | None = None,
) -> list[AnnotationSource]:
    """Return the annotation files to read, with one source for each split of each data set.

    `arguments` are the values of --annotations, and `nearby` are the files that lie among the
    videos. A nearby file is used only for a split that no named file provides. `dataset` is the
    value of --dataset.
    """
    named_sources = []
    for argument in arguments:
        named_sources += _sources_of_argument(argument, reading)
    named_paths = {source.path.resolve() for source in named_sources}
    other_paths = [path for path in nearby if path.resolve() not in named_paths]
    nearby_sources = _sources_among(other_paths, reading)
    if not named_sources and (dataset or reading.columns):
        # --dataset and --column can only be meant for the nearby files, so those count as named.
        named_sources = nearby_sources
        nearby_sources = []

    sources = _rename_dataset(named_sources, dataset) if dataset else _join_splits(named_sources)
    named_splits = {(source.dataset, source.split) for source in sources}
    for source in _join_splits(nearby_sources):
        if (source.dataset, source.split) not in named_splits:
            sources.append(replace(source, found_among_videos=True))
    return _one_source_per_split(sources)


def _sources_of_argument(argument: str, reading: ReadOptions) -> list[AnnotationSource]:
    """Return the sources for one value of --annotations: FILE, SPLIT=FILE or FOLDER."""
    split, path = _parse_annotations_argument(argument)
    if path.is_dir() and split is None:
        return _sources_in_folder(path, reading)
    if not path.is_file():
        raise VqaError(f"{path} is not a file. Check --annotations.")
    return [_assign_split(source, split) for source in recognise(path, reading)]


def _parse_annotations_argument(argument: str) -> tuple[str | None, Path]:
    """Parse [SPLIT=]PATH. The name of a file that exists may itself hold an equals sign."""
    if "=" not in argument or Path(argument).exists():
        return None, Path(argument)
    label, _, path = argument.partition("=")
    split = split_named_by(label) or label.lower()
    # Further test sets, such as test8=FILE, are each predicted and scored.
    if not re.fullmatch(r"train|val|test[\w-]*", split):
        raise VqaError(f"In {argument}, the split should be train, val, test or testNAME.")
    return split, Path(path).expanduser()


def _sources_in_folder(root: Path, reading: ReadOptions) -> list[AnnotationSource]:
    """Return the sources of all annotation files under a folder, which must hold at least one."""
    paths = []
    for folder, _, file_names in walk(root):
        paths += [folder / name for name in file_names if not name.startswith(".")]
    sources = _sources_among(paths, reading)
    if not sources:
        raise VqaError(f"{root} holds no annotation file that vqa reads. See docs/data.md.")
    return sources


def _sources_among(paths: Iterable[Path], reading: ReadOptions) -> list[AnnotationSource]:
    """Return the sources of those files that hold annotations, and say why others are skipped."""
    sources = []
    for path in paths:
        if path.suffix.lower() not in ANNOTATION_SUFFIXES:
            continue
        if path.name.lower().startswith(_IGNORED_PREFIXES) or is_companion(path):
            continue
        try:
            sources += [_assign_split(source, None) for source in recognise(path, reading)]
        except NotAnnotationsError as reason:
            warn(f"Passed over: {reason}")
    return sources


def _assign_split(source: AnnotationSource, requested_split: str | None) -> AnnotationSource:
    """Set a source's split: the requested one, or else the one in its file's name.

    Without either, a user's own sheet is assumed to be "train", and a benchmark's file is refused.
    """
    split = requested_split or split_in_name(source.path)
    if split:
        return replace(source, split=split)
    if source.official:
        raise NotAnnotationsError(
            f"The name of {source.path} does not say which split it is. Give it as "
            f"--annotations train={source.path} (or val=, test=)."
        )
    return replace(source, split="train", split_is_assumed=True)


def _join_splits(sources: list[AnnotationSource]) -> list[AnnotationSource]:
    """Put the user's own sheets into one data set, which is named after the training sheet.

    Nothing changes if there is no training sheet, or if two sheets are for the same split.
    """
    user_sheets = [source for source in sources if not source.official]
    dataset_by_split = {source.split: source.dataset for source in user_sheets}
    # All the shards of a Parquet split have the first shard's path, so they count as one file.
    distinct_files = {(source.path, source.split) for source in user_sheets}
    if "train" not in dataset_by_split or len(distinct_files) > len(dataset_by_split):
        return sources
    dataset = dataset_by_split["train"]
    return [source if source.official else replace(source, dataset=dataset) for source in sources]


def _rename_dataset(sources: list[AnnotationSource], dataset: str) -> list[AnnotationSource]:
    """Give all sources the name from --dataset. TVQA's dialogues keep their suffix "-dialogue".

    If the name is that of a benchmark among the sources, it only chooses one of the benchmark's
    tasks, as in `vqa run`, and nothing is renamed.
    """
    current_names = {source.dataset for source in sources}
    if dataset.lower() in current_names and all(source.official for source in sources):
        return sources
    renamed_sources = []
    for source in sources:
        suffix = "-dialogue" if source.dataset.endswith("-dialogue") else ""
        renamed_sources.append(replace(source, dataset=dataset + suffix))
    return renamed_sources


def _one_source_per_split(sources: list[AnnotationSource]) -> list[AnnotationSource]:
    """Drop repeats of the same file, and refuse different files for one split of a data set."""
    sources_by_split: dict[tuple[str, str | None], dict[Path, AnnotationSource]] = defaultdict(dict)
    for source in sources:
        sources_by_split[source.dataset, source.split][source.path.resolve()] = source
    unique_sources: list[AnnotationSource] = []
    for (dataset, split), source_by_path in sources_by_split.items():
        if len(source_by_path) > 1:
            paths = " and ".join(str(source.path) for source in source_by_path.values())
            raise VqaError(
                f"{paths} would each be the {split} split of {dataset}. Choose one with "
                f"--annotations {split}=FILE, or extract each under its own --dataset NAME."
            )
        unique_sources.extend(source_by_path.values())
    return unique_sources
