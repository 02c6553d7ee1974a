"""One `vqa extract`: check everything, then do only what the store lacks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vqa.console import duration, say, warn
from vqa.datasets.layouts import find_sources, parse_columns
from vqa.errors import DamageError, VqaError
from vqa.extract import annotations, cluster, parsing, tasks, videos
from vqa.extract.discover import find_videos
from vqa.extract.estimate import estimate
from vqa.extract.frames import DEADLINE_SECONDS
from vqa.extract.recipes import RESOLVERS, RecipeOptions, Resolved
from vqa.files import digest
from vqa.hardware import parse_shard
from vqa.stores import claims, ledger, nodes
from vqa.stores.store import FEATURES, Recipe, Store

PRECISIONS = ("auto", "fp32", "bf16")


@dataclass(frozen=True, kw_only=True)
class Options(RecipeOptions):
    videos: Path | None = None
    annotations: Sequence[str] = ()
    store: Path
    features: Sequence[str] = FEATURES
    precision: str = "auto"
    parser: str | None = None
    dataset: str | None = None
    columns: Sequence[str] = ()
    workers: int | None = None
    scheduler: str | None = None
    shard: str | None = None
    deadline: float = DEADLINE_SECONDS
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.videos is None and not self.annotations:
            raise VqaError("Nothing to extract. Give --videos DIR, --annotations PATH, or both.")
        if not self.features or set(self.features) - set(FEATURES):
            raise VqaError("--features is grids, objects or grids,objects.")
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


def _resolve(options: Options, store: Store | None, features: list[str]) -> dict[str, Resolved]:
    specs = {}
    for feature in features:
        pinned = store.usable_recipe(feature) if store else None
        specs[feature] = RESOLVERS[feature](options, pinned or {})
        if store:
            store.check_recipe(feature, specs[feature].recipe)
    if len({spec.recipe["folder_fps"] for spec in specs.values()}) > 1:
        raise VqaError("Grids and objects would have different --folder-fps. Give the store's.")
    if store:
        videos.check_precision(store, features, options.precision)
    return specs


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
            raise DamageError(f"{error} Give it the same --annotations.") from None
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


def extract(options: Options) -> Extraction:
    began, shard = time.monotonic(), parse_shard(options.shard)
    found, nearby = find_videos(options.videos) if options.videos else ({}, [])
    if options.videos and not found:
        raise VqaError(f"{options.videos} holds no videos or folders of frames. Check --videos.")
    features = [feature for feature in FEATURES if found and feature in options.features]
    columns = parse_columns(options.columns)
    sources = find_sources(options.annotations, nearby, columns, options.dataset)
    store = Store.find(options.store)
    specs = _resolve(options, store, features)
    read = annotations.read_changed(store, sources, columns)
    mine = {video: path for video, path in found.items() if videos.in_shard(video, shard)}
    todo = {video: mine[video] for video in videos.plan(store, features, mine)}

    if options.dry_run:
        for key, table in read.items():
            say(f"Would store {annotations.describe(*key, table)}")
        if found:
            estimate(specs, options.precision, options.deadline, list(todo.values()), len(mine))
        return Extraction(0, len(mine) - len(todo), {})

    new_questions = any(table.attributes["kind"] == "questions" for table in read.values())
    parser = _parser(options, store, needed=True) if new_questions else None
    store = Store.create(options.store)
    claims.sweep(store)
    for entry in ledger.damaged_entries(store):
        nodes.remove(store.path, store.path / entry)
    annotations.write(store, read)
    del read
    parser = parser or _parser(options, store, needed=False)
    blocks = parsing.plan(store, repair=True) if parser else []
    blocks = [block for block in blocks if videos.in_shard(digest(block), shard)]

    def pin() -> None:
        for feature, spec in specs.items():
            store.pin(feature, spec.recipe)
        if found:
            ledger.record_inputs(store, found, features)

    extracted, failed = 0, dict[str, str]()
    if todo or blocks:
        workers, tasks_each, threads = cluster.local_shape(
            options.workers, max(len(todo), len(blocks)), networks=bool(todo)
        )
        job = tasks.Job(
            store.path.absolute(),
            specs,
            options.precision,
            options.deadline,
            None if options.scheduler else threads,
        )
        with cluster.connect(options.scheduler, workers, tasks_each) as client:
            if todo:
                where = videos.load_networks(client, job)
                pin()
            if parser and blocks:
                client.submit(parsing.check_parser, parser[1], pure=False).result()
                store.pin("parses", parser[0])
                parsing.parse_all(client, store, parser[1], blocks)
            if todo:
                say(f"Extracting {' and '.join(specs)} of {len(todo):,} videos on {where}.")
                extracted, failed = videos.extract_all(client, job, todo)
    if not todo and all(store.node(feature).is_dir() for feature in specs):
        pin()
    if parser and store.node("parses").is_dir():
        store.pin("parses", parser[0])

    result = Extraction(extracted, len(mine) - extracted - len(failed), failed)
    if found:
        say(
            f"{len(mine):,} videos: {extracted:,} extracted, {result.already_done:,} already done, "
            f"{len(failed):,} failed, in {duration(time.monotonic() - began)}. Store: {store.path}"
        )
    if found and not nodes.children(store.node("records")):
        warn("The store has no questions yet. Add them with `vqa extract --annotations PATH`.")
    return result
