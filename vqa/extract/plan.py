"""Planning an extraction: every input is checked, and the work is listed, before any write."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.common.process import parse_shard
from vqa.datasets.layouts import find_sources, with_spans_in_ids
from vqa.extract import annotations, inputs, parsing, sets
from vqa.extract.extractors.base import FeatureSpecs
from vqa.extract.options import Options
from vqa.extract.replacing import Tables
from vqa.extract.run_extraction import RunExtraction
from vqa.extract.videos import Video, find_pending, match_videos_to_records
from vqa.media.discover import FolderContents, find_videos
from vqa.stores.features import parses
from vqa.stores.features.kinds import split_set_names
from vqa.stores.features.names import StoredVideos
from vqa.stores.features.store import Store


@dataclass(frozen=True)
class Shard:
    """One job's share of the work of a job array."""

    index: int
    count: int

    def includes(self, name: str) -> bool:
        """Decide by the name alone, so that jobs agree even if files arrive in between."""
        return zlib.crc32(name.encode(errors="surrogateescape")) % self.count == self.index


@dataclass(frozen=True)
class ExtractionPlan:
    options: Options
    shard: Shard
    specs: FeatureSpecs
    datasets: set[str]  # those that the command's annotation files belong to
    new_tables: Tables  # the records that the store lacks
    all_videos: list[Video]  # of every shard
    shard_videos: list[Video]
    pending_videos: list[Video]  # those of this shard that need work
    parser: parsing.Parser | None  # set if the command names a parser, or brings new questions
    parse_stored_questions: bool  # Questions that earlier commands left unparsed are parsed too.

    @property
    def clip_count(self) -> int:
        """The number of whole videos and spans in this shard."""
        return sum(len(video.spans) for video in self.shard_videos)


def make_plan(options: Options, run_extraction: RunExtraction | None = None) -> ExtractionPlan:
    """Compare the videos and annotation files with the store, and list what it lacks.

    With `run_extraction`, the feature sets are those of a trained run, and not of the options.
    """
    shard = Shard(*parse_shard(options.shard))
    paths, nearby_files = _find_video_files(options.videos)
    reading = options.annotation_reading()
    sources = find_sources(options.annotations, nearby_files, reading, options.dataset)
    if run_extraction:
        sources = run_extraction.choose_sources(sources)
    # A command that only parses stored questions needs a store that exists.
    store = Store.find(options.store) if paths or sources else Store(options.store)

    sets.check_feature_names(store, split_set_names(options.features))
    specs = _choose_feature_sets(options, store, run_extraction) if paths else {}
    list_videos = partial(_list_videos, store, paths)
    sources = [with_spans_in_ids(source, list_videos) for source in sources]
    new_tables = annotations.read_changed(store, sources, replace=options.replace)
    if run_extraction and store:
        run_extraction.refuse_overwriting(store, new_tables, paths)

    with working("Matching the videos to the records"):
        all_videos = match_videos_to_records(
            store, paths if specs else {}, new_tables, replace=options.replace
        )
    shard_videos = [video for video in all_videos if shard.includes(video.id)]
    pending_videos = find_pending(store, specs, shard_videos)

    run_needs_no_parses = run_extraction is not None and options.parser is None
    may_parse = not (options.parser == "none" or options.dry_run or run_needs_no_parses)
    parser = None
    if may_parse and (options.parser or _has_questions_to_parse(store, new_tables)):
        parser = parsing.choose_parser(options.parser, store)

    return ExtractionPlan(
        options=options,
        shard=shard,
        specs=specs,
        datasets={source.dataset for source in sources},
        new_tables=new_tables,
        all_videos=all_videos,
        shard_videos=shard_videos,
        pending_videos=pending_videos,
        parser=parser,
        parse_stored_questions=may_parse,
    )


def _list_videos(store: Store | None, new_videos: Iterable[str]) -> set[str]:
    """Return the ids of the command's videos, and of those that the store already has."""
    return {*new_videos, *StoredVideos(store, store.sets() if store else ()).members}


def _find_video_files(folder: Path | None) -> FolderContents:
    """Return what the folder of `--videos` holds, and refuse a folder without videos."""
    if folder is None:
        return FolderContents(videos={}, other_files=[])
    with working(f"Looking for videos in {folder}"):
        contents = find_videos(folder)
    if not contents.videos:
        raise VqaError(f"{folder} holds no videos or folders of frames. Check --videos.")
    return contents


def _choose_feature_sets(
    options: Options, store: Store | None, run_extraction: RunExtraction | None
) -> FeatureSpecs:
    """Return the feature sets to extract, after checking their recipes against the store's.

    With `run_extraction`, they are the sets that a trained run reads, and not those of the options.
    """
    if run_extraction:
        specs = run_extraction.specs
    else:
        features, names = split_set_names(options.features), split_set_names(options.name)
        with working("Finding the pretrained weights"):
            specs = sets.resolve_sets(store, features, names, options)
    inputs.require_one_folder_fps(spec.input_request() for spec in specs.values())
    if store:
        for name, spec in specs.items():
            store.check_recipe(name, spec.stored_recipe())
            if options.precision == "fp32" and not run_extraction:
                with working(f"Checking the precision of {name}"):
                    _require_fp32(store, name)
    return specs


def _require_fp32(store: Store, set_name: str) -> None:
    """Refuse a set that holds features computed in a lower precision than `--precision fp32`."""
    for clip in store.videos(set_name):
        attributes = store.attributes(set_name, clip) or {}
        precision = attributes.get("precision", "fp32")
        if precision != "fp32":
            raise VqaError(
                f"{store.path} has another recipe for {set_name}: precision was {precision}, now "
                "fp32. Use --precision auto, or another --name."
            )


def _has_questions_to_parse(store: Store | None, new_tables: Tables) -> bool:
    """Return whether there are new questions in a data set not stored with `--parser none`."""
    for (dataset, _split), table in new_tables.items():
        parsing_declined = store is not None and parses.is_parsing_off(store, dataset)
        if table.attributes["kind"] == "questions" and not parsing_declined:
            return True
    return False
