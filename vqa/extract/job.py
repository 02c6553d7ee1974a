"""One `vqa extract`: check everything, then do only what the store lacks."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vqa.common.console import duration, say, warn
from vqa.common.errors import DamageError, VqaError
from vqa.common.files import digest
from vqa.common.hardware import choose_device, parse_shard
from vqa.datasets.layouts import find_sources, parse_columns
from vqa.datasets.reading import Reading, placeholders
from vqa.datasets.source import AnnotationSource
from vqa.extract import annotations, parsing, planning, sets
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster import videos, worker
from vqa.extract.estimate import estimate
from vqa.extract.recipes import RecipeOptions, Resolved
from vqa.extract.run_extraction import RunExtraction
from vqa.media.discover import find_videos
from vqa.media.frames import DEADLINE_SECONDS
from vqa.stores.features import claims, ledger, nodes, parses, tables
from vqa.stores.features.kinds import listed
from vqa.stores.features.store import Recipe, Store

PRECISIONS = ("auto", "fp32", "bf16")


@dataclass(frozen=True, kw_only=True)
class Options(RecipeOptions):
    videos: Path | None = None
    annotations: Sequence[str] = ()
    store: Path
    features: str | Sequence[str] = ()
    name: str | Sequence[str] = ()
    precision: str = "auto"
    parser: str | None = None
    dataset: str | None = None
    columns: Sequence[str] = ()
    spans: bool | None = None
    unlabelled: str | Sequence[str] = ()
    video_names: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    shard: str | None = None
    deadline: float = DEADLINE_SECONDS
    dry_run: bool = False
    device: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.videos is None and not self.annotations and self.parser in (None, "none"):
            raise VqaError("Nothing to extract. Give --videos DIR, --annotations PATH, or both.")
        if self.precision not in PRECISIONS:
            raise VqaError(f"--precision is one of {', '.join(PRECISIONS)}.")
        if not 0 < self.deadline <= 86_400:
            raise VqaError("--deadline must be above 0 and at most 86400, a day.")
        if self.workers is not None and self.workers < 1:
            raise VqaError("--workers must be above 0.")


@dataclass(frozen=True)
class Extraction:
    """What became of the videos that this job was given."""

    extracted: int
    already_done: int
    failed: dict[str, str]  # video -> reason


def _check_recipes(specs: dict[str, Resolved], store: Store | None, precision: str) -> None:
    if len({spec.recipe["folder_fps"] for spec in specs.values()}) > 1:
        raise VqaError("These feature sets would have different --folder-fps. Give the store's.")
    if store:
        for name, spec in specs.items():
            store.check_recipe(name, spec.recipe)
        planning.check_precision(store, list(specs), precision)


def _parser(options: Options, store: Store | None, *, needed: bool) -> tuple[Recipe, Path] | None:
    """The parser's recipe and folder, if there may be something for it to do."""
    if options.parser == "none":
        return None
    if not (needed or options.parser):
        try:
            damaged = store and store.node("parses").is_dir() and not store.usable_recipe("parses")
            if not (damaged or (store and parsing.plan(store, repair=False))):
                return None
        except DamageError as error:
            raise DamageError(error.fault, f"{error} Give it the same --annotations.") from None
    pinned = store.usable_recipe("parses") if store else None
    try:
        recipe, folder = parsing.parser_recipe(options.parser, pinned or {})
    except parsing.ParserUnavailable:
        if needed or options.parser or pinned:
            raise
        return None  # The questions were stored with --parser none.
    if store:
        store.check_recipe("parses", recipe)
    return recipe, folder


def _sources(
    options: Options, nearby: list[Path], run_extraction: RunExtraction | None
) -> list[AnnotationSource]:
    hidden = [options.unlabelled] if isinstance(options.unlabelled, str) else options.unlabelled
    reading = Reading(
        parse_columns(options.columns), options.spans, placeholders(hidden), options.video_names
    )
    sources = find_sources(options.annotations, nearby, reading, options.dataset)
    return run_extraction.sources(sources) if run_extraction else sources


def _store_records(
    options: Options,
    sources: list[AnnotationSource],
    read: annotations.Tables,
    run_extraction: RunExtraction | None,
) -> tuple[Store, tuple[Recipe, Path] | None]:
    """The store, which now exists; and the parser, if it has anything to do."""
    store, wanted = Store.find(options.store), not run_extraction or options.parser is not None
    new_questions = any(
        table.attributes["kind"] == "questions" and not (store and parses.is_declined(store, name))
        for (name, _), table in read.items()
    )
    parser = _parser(options, store, needed=True) if new_questions and wanted else None
    store = Store.create(options.store)
    claims.sweep(store)
    ledger.drop_damaged_entries(store)
    annotations.write(store, read)
    if options.parser:  # A choice that is spelled out is remembered.
        held, named = set(tables.datasets(store)), {source.dataset for source in sources}
        for name in held & named if named or options.parser == "none" else held:
            parses.decline(store, name, declined=options.parser == "none")
    return store, parser or (_parser(options, store, needed=False) if wanted else None)


def _work(
    options: Options,
    store: Store,
    specs: dict[str, Resolved],
    todo: list[worker.Video],
    parser: tuple[Recipe, Path] | None,
    pin: Callable[[], None],
) -> videos.Tally:
    blocks, shard = parsing.plan(store, repair=True) if parser else [], parse_shard(options.shard)
    blocks = [block for block in blocks if planning.in_shard(digest(block), shard)]
    if not todo and not blocks:
        return videos.Tally()
    # The workers of a user's cluster each choose for their own node.
    device = choose_device(options.device) if todo and not options.scheduler else None
    workers, tasks_each, threads = cluster.local_shape(
        options.workers, max(len(todo), len(blocks)), device
    )
    how = options.precision, options.deadline, None if options.scheduler else threads
    job = worker.ExtractionJob(store.path.absolute(), specs, *how, device or options.device)
    with cluster.connect(options.scheduler, workers, tasks_each) as client:
        if todo:
            job, where = videos.load_networks(client, job)
            pin()
        if parser and blocks:
            if device == "cuda" and len(blocks) > 10:
                warn(
                    "Note: the GPU waits while this parses. Next time, store the annotations in a "
                    "CPU job first."
                )
            cluster.results(client, [client.submit(parsing.check_parser, parser[1], pure=False)])
            store.pin("parses", parser[0])
            parsing.parse_all(client, store, parser[1], blocks)
        if not todo:
            return videos.Tally()
        say(f"Extracting {' and '.join(specs)} of {len(todo):,} videos on {where}.")
        return videos.extract_all(client, job, todo)


def extract(options: Options, run_extraction: RunExtraction | None = None) -> Extraction:
    began, shard = time.monotonic(), parse_shard(options.shard)
    paths, nearby = find_videos(options.videos) if options.videos else ({}, [])
    if options.videos and not paths:
        raise VqaError(f"{options.videos} holds no videos or folders of frames. Check --videos.")
    sources = _sources(options, nearby, run_extraction)
    existing = Store.find(options.store) if paths or sources else Store(options.store)
    if run_extraction:
        specs = run_extraction.specs if paths else {}
    else:
        asked = sets.choose(existing, listed(options.features), listed(options.name))
        specs = sets.resolve(options, existing, asked if paths else {})
    _check_recipes(specs, existing, "auto" if run_extraction else options.precision)
    read = annotations.read_changed(existing, sources)
    if run_extraction:
        run_extraction.admit(existing, read, paths)
    found = planning.survey(existing, paths if specs else {}, read)
    mine = {name: video for name, video in found.items() if planning.in_shard(name, shard)}
    todo, total = (
        planning.plan(existing, list(specs), mine),
        sum(len(v.spans) for v in mine.values()),
    )

    if options.dry_run:
        for key, table in read.items():
            say(f"Would store {annotations.describe(*key, table)}")
        clips = [(video.path, span) for video in todo for span in video.spans]
        if found:
            estimate(specs, options.precision, options.device, options.deadline, clips, total)
        return Extraction(0, total - len(clips), {})

    store, parser = _store_records(options, sources, read, run_extraction)
    del read
    planning.forget_spans(store, list(specs), mine)

    def pin() -> None:
        for feature, spec in specs.items():
            store.pin(feature, spec.recipe, spec.kind)
        if found:
            ledger.record_inputs(
                store, (clip for one in found.values() for clip in one.clips), specs
            )

    tally = _work(options, store, specs, todo, parser, pin)
    if not todo and all(store.node(feature).is_dir() for feature in specs):
        pin()
    if parser and store.node("parses").is_dir():
        store.pin("parses", parser[0])

    result = Extraction(tally.extracted, total - tally.extracted - len(tally.failed), tally.failed)
    if found:
        spans = sum(span is not None for video in mine.values() for span in video.spans)
        with_spans = f", with {spans:,} spans" if spans else ""
        say(
            f"{len(mine):,} videos{with_spans}: {result.extracted:,} "
            f"extracted, {result.already_done:,} already done, {len(result.failed):,} failed, in "
            f"{duration(time.monotonic() - began)}. Store: {store.path}"
        )
    if found and not nodes.children(store.node("records")):
        warn("The store has no questions yet. Add them with `vqa extract --annotations PATH`.")
    return result
