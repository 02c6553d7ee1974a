"""One `vqa extract`: check everything, then do only what the store lacks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vqa.console import duration, say, warn
from vqa.datasets.layouts import find_sources, parse_columns
from vqa.errors import DamageError, VqaError
from vqa.extract import annotations, parsing, planning, sets
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster import worker
from vqa.extract.estimate import estimate
from vqa.extract.guest import Guest
from vqa.extract.recipes import RecipeOptions, Resolved
from vqa.extract.video.discover import find_videos
from vqa.extract.video.frames import DEADLINE_SECONDS
from vqa.files import digest
from vqa.hardware import choose_device, parse_shard
from vqa.stores import claims, ledger, nodes, parses, tables
from vqa.stores.features import listed
from vqa.stores.store import Recipe, Store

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


def extract(options: Options, guest: Guest | None = None) -> Extraction:
    began, shard = time.monotonic(), parse_shard(options.shard)
    found, nearby = find_videos(options.videos) if options.videos else ({}, [])
    if options.videos and not found:
        raise VqaError(f"{options.videos} holds no videos or folders of frames. Check --videos.")
    columns = parse_columns(options.columns)
    sources = find_sources(options.annotations, nearby, columns, options.dataset)
    store = Store.find(options.store)
    if guest:
        specs = guest.specs if found else {}
        sources = guest.sources(sources)
    else:
        asked = sets.choose(store, listed(options.features), listed(options.name))
        specs = sets.resolve(options, store, asked if found else {})
    _check_recipes(specs, store, "auto" if guest else options.precision)
    features = list(specs)
    read = annotations.read_changed(store, sources, columns)
    mine = {video: path for video, path in found.items() if planning.in_shard(video, shard)}
    todo = {video: mine[video] for video in planning.plan(store, features, mine)}

    if guest:
        guest.admit(store, read, todo)
    if options.dry_run:
        for key, table in read.items():
            say(f"Would store {annotations.describe(*key, table)}")
        if found:
            estimate(
                specs,
                options.precision,
                options.device,
                options.deadline,
                list(todo.values()),
                len(mine),
            )
        return Extraction(0, len(mine) - len(todo), {})

    if store is None and not found and not sources:
        store = Store(options.store)  # Only parses were asked for, so it must exist.
    new_questions = any(
        table.attributes["kind"] == "questions" and not (store and parses.is_declined(store, name))
        for (name, _), table in read.items()
    )
    unparsed = guest is not None and options.parser is None  # Its run reads no parses.
    parser = _parser(options, store, needed=True) if new_questions and not unparsed else None
    store = Store.create(options.store)
    claims.sweep(store)
    ledger.drop_damaged_entries(store)
    annotations.write(store, read)
    if options.parser:  # A choice that is spelled out is remembered.
        held = tables.datasets(store)
        for name in ({one.dataset for one in sources} & set(held)) if found or sources else held:
            parses.decline(store, name, declined=options.parser == "none")
    del read
    parser = None if unparsed else parser or _parser(options, store, needed=False)
    blocks = parsing.plan(store, repair=True) if parser else []
    blocks = [block for block in blocks if planning.in_shard(digest(block), shard)]

    def pin() -> None:
        for feature, spec in specs.items():
            store.pin(feature, spec.recipe, spec.kind)
        if found:
            ledger.record_inputs(store, found, features)

    extracted, failed = 0, dict[str, str]()
    if todo or blocks:
        # The workers of a user's cluster each choose for their own node.
        device = choose_device(options.device) if todo and not options.scheduler else None
        shape = cluster.local_shape(options.workers, max(len(todo), len(blocks)), device)
        workers, tasks_each, threads = shape
        job = worker.Job(
            store.path.absolute(),
            specs,
            options.precision,
            options.deadline,
            None if options.scheduler else threads,
            device or options.device,
        )
        with cluster.connect(options.scheduler, workers, tasks_each) as client:
            if todo:
                where = planning.load_networks(client, job)
                pin()
            if parser and blocks:
                client.submit(parsing.check_parser, parser[1], pure=False).result()
                store.pin("parses", parser[0])
                parsing.parse_all(client, store, parser[1], blocks)
            if todo:
                say(f"Extracting {' and '.join(specs)} of {len(todo):,} videos on {where}.")
                extracted, failed = planning.extract_all(client, job, todo)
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
