"""Finding annotation files, and deciding which split of which data set each one holds."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.common.files import walk
from vqa.datasets.answers_beside import is_named_as_answers
from vqa.datasets.benchmarks import is_companion
from vqa.datasets.column_names import LIST_ROLES, ROLES
from vqa.datasets.column_paths import normalise_path
from vqa.datasets.evidence_files import is_evidence_file, unmatched_evidence_error
from vqa.datasets.files.parquet_rows import find_shards
from vqa.datasets.files.reader import ANNOTATION_SUFFIXES
from vqa.datasets.files.rows import NotAnnotationsError
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.recognition import dataset_name, recognise_file_or_pair, recognise_files
from vqa.datasets.records import split_named_by
from vqa.datasets.source import AnnotationSource, split_in_name
from vqa.datasets.spans_in_ids import has_spans_in_ids

_IGNORED_PREFIXES = ("readme", "licen", "~$")  # Excel's lock files start with ~$.


def parse_columns(arguments: Iterable[str], roles: Collection[str] = ROLES) -> dict[str, str]:
    """Parse --column ROLE=NAME arguments into a map from roles to normalised column names.

    Some roles take several names, which stay separated by commas.
    """
    columns = {}
    for argument in arguments:
        role, _, name = argument.partition("=")
        role = role.strip().lower()
        if role not in roles or not name:
            raise VqaError(f"--column is ROLE=NAME, with a role from: {', '.join(roles)}.")
        paths = name.split(",") if role in LIST_ROLES else [name]
        columns[role] = ",".join(map(normalise_path, paths))
    return columns


def recognise(path: Path, reading: ReadOptions | None = None) -> list[AnnotationSource]:
    """Return the data sets of a file, or of a folder whose files together hold one split."""
    reading = reading or ReadOptions()
    if not path.is_dir():
        return recognise_file_or_pair(path, reading)
    # All the shards of a Parquet split are read through the first.
    paths = list(dict.fromkeys(find_shards(file)[0] for file in _candidates(_files_under(path))))
    if not paths:
        raise VqaError(f"{path} holds no annotation file that vqa reads. See docs/data.md.")
    # The user's own files are named after the folder. A benchmark's files keep its name.
    dataset = dataset_name(path.resolve())
    sources = recognise_files(paths, reading)
    return [source if source.official else replace(source, dataset=dataset) for source in sources]


def with_read_options(source: AnnotationSource, reading: ReadOptions) -> AnnotationSource:
    """Return a copy of a source that reads its file with other options.

    The file is recognised again, as the options affect that. The copy keeps the source's data set,
    its split, its files of evidence, and whether it skips bad rows.
    """
    reading = replace(
        reading,
        skip_bad_rows=source.reading.skip_bad_rows,
        evidence_files=source.reading.evidence_files,
    )
    candidates = (
        recognise_files(source.parts, reading) if source.parts else recognise(source.path, reading)
    )
    # One file can give several sources, as TVQA's gives both questions and dialogues.
    counterpart = next(other for other in candidates if other.benchmark == source.benchmark)
    return replace(source, read=counterpart.read, reading=counterpart.reading, log=counterpart.log)


def with_spans_in_ids(
    source: AnnotationSource, list_videos: Callable[[], Collection[str]]
) -> AnnotationSource:
    """Make a source read a video name such as cat_1.5_4 as seconds 1.5 to 4 of the video `cat`.

    The source is unchanged unless `list_videos()` has such a video, and none of the full names.
    """
    if not has_spans_in_ids(source, list_videos):
        return source
    return with_read_options(source, replace(source.reading, spans_in_ids=True))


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
    paths = {argument: _parse_annotations_argument(argument)[1] for argument in arguments}
    reading = replace(reading, evidence_files=tuple(filter(is_evidence_file, paths.values())))
    named_sources = []
    for argument, path in paths.items():
        if not (is_evidence_file(path) and path.is_file()):
            named_sources += _sources_of_argument(argument, reading)
    named_paths = {source.path.resolve() for source in named_sources}
    other_paths = [path for path in nearby if path.resolve() not in named_paths]
    nearby_sources = _sources_among(other_paths, reading)
    if not named_sources and (dataset or reading.columns):
        # --dataset and --column can only be meant for the nearby files, so those count as named.
        named_sources = nearby_sources
        nearby_sources = []

    if dataset:
        sources = _merge_stated_splits(_rename_dataset(named_sources, dataset))
    else:
        sources = _join_splits(_merge_stated_splits(named_sources))
    named_splits = {(source.dataset, source.split) for source in sources}
    for source in _join_splits(nearby_sources):
        if (source.dataset, source.split) not in named_splits:
            sources.append(replace(source, found_among_videos=True))
    if reading.evidence_files and not sources:
        raise unmatched_evidence_error(reading.evidence_files)
    return _one_source_per_split(sources)


def _sources_of_argument(argument: str, reading: ReadOptions) -> list[AnnotationSource]:
    """Return the sources for one value of --annotations: [SPLIT=]FILE or [SPLIT=]FOLDER."""
    split, path = _parse_annotations_argument(argument)
    if path.is_dir() and split is None:
        return _sources_in_folder(path, reading)
    if not (path.is_file() or path.is_dir()):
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


def _files_under(root: Path) -> list[Path]:
    """List the files under a folder in order, without hidden ones."""
    paths = []
    for folder, _, file_names in walk(root):
        paths += [folder / name for name in file_names if not name.startswith(".")]
    return sorted(paths)


def _candidates(paths: Iterable[Path]) -> list[Path]:
    """Keep the files that may be data sets, by their names."""
    return [
        path
        for path in paths
        if path.suffix.lower() in ANNOTATION_SUFFIXES
        and not path.name.lower().startswith(_IGNORED_PREFIXES)
        and not (is_companion(path) or is_evidence_file(path))
    ]


def _sources_in_folder(root: Path, reading: ReadOptions) -> list[AnnotationSource]:
    """Return the sources of all annotation files under a folder, which must hold at least one."""
    sources = _sources_among(_files_under(root), reading)
    if not sources:
        raise VqaError(f"{root} holds no annotation file that vqa reads. See docs/data.md.")
    return sources


def _sources_among(paths: Iterable[Path], reading: ReadOptions) -> list[AnnotationSource]:
    """Return a source for each data set in these files. Warn of files that hold no annotations."""
    sources = []
    for path in _candidates(paths):
        try:
            # A file of answers is joined with the questions beside it only if its name says that
            # it holds answers, as a model's predictions look just the same.
            may_be_paired = is_named_as_answers(path)
            first_shard = find_shards(path)[0]  # `path` itself, unless it is sharded Parquet
            found = (
                recognise(path, reading)
                if may_be_paired
                else recognise_files([first_shard], reading)
            )
            sources += [_assign_split(source, requested_split=None) for source in found]
        except NotAnnotationsError as reason:
            warn(f"Passed over: {reason}")
    return sources


def _merge_stated_splits(sources: list[AnnotationSource]) -> list[AnnotationSource]:
    """Merge the files that the user gave as one split, as in train=a.csv and train=b.csv.

    A benchmark's official files are never merged.
    """
    groups = defaultdict(list)
    for source in sources:
        groups[source.dataset, source.split].append(source)
    merged_sources = []
    for (dataset, split), group in groups.items():
        # A source has `parts` if it is already several files. Resolving the paths drops repeats.
        paths = {path.resolve(): path for source in group for path in source.parts or [source.path]}
        is_stated = all(source.split_is_stated and not source.official for source in group)
        if is_stated and len(group) > 1 and len(paths) > 1:
            merged = recognise_files(sorted(paths.values()), group[0].reading)[0]
            merged_sources.append(replace(merged, dataset=dataset, split=split))
        else:
            merged_sources += group
    return merged_sources


def _assign_split(source: AnnotationSource, requested_split: str | None) -> AnnotationSource:
    """Set a source's split: the requested one, or else the one in its file's name.

    Without either, a user's own sheet is assumed to be "train", and a benchmark's file is refused.
    """
    split = requested_split or split_in_name(source.path)
    if split:
        return replace(source, split=split, split_is_stated=requested_split is not None)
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
                f"--annotations {split}=FILE, join them with --annotations {split}=FOLDER, or "
                "extract each under its own --dataset NAME."
            )
        unique_sources.extend(source_by_path.values())
    return unique_sources
