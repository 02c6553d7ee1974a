"""One `vqa extract`: make a plan of what the store lacks, and then carry it out."""

import time
from dataclasses import dataclass

from vqa.common.console import format_duration, say, warn, working
from vqa.common.hardware import choose_device
from vqa.datasets.records import parse_clip_id
from vqa.extract import annotations, parsing
from vqa.extract.cluster import client as cluster
from vqa.extract.cluster import dispatch
from vqa.extract.cluster.messages import ExtractionJob
from vqa.extract.estimate import print_estimate
from vqa.extract.options import Options
from vqa.extract.plan import ExtractionPlan, make_plan
from vqa.extract.run_extraction import RunExtraction
from vqa.stores.features import claims, ledger, nodes, parses, tables
from vqa.stores.features.store import Store

_BLOCKS_WORTH_A_CPU_JOB = 10  # Parsing more blocks of questions keeps a GPU idle for minutes.


@dataclass(frozen=True)
class Extraction:
    """What became of a job's videos. Each span of a video counts separately."""

    extracted: int
    already_done: int
    failed: dict[str, str]  # video -> reason


def extract(options: Options, run_extraction: RunExtraction | None = None) -> Extraction:
    """Add to the store the records, parses and features that it lacks, and print a summary.

    `run_extraction` is given when the features must match those of a trained run.
    """
    started = time.monotonic()
    try:
        plan = make_plan(options, run_extraction)
        if options.dry_run:
            return _describe_plan(plan)
        store = Store.create(options.store)
        extraction = _run_plan(plan, store)
    except KeyboardInterrupt:
        warn("Stopped. Finished videos are kept. Run the same command to resume.")
        raise
    if plan.all_videos:
        _print_summary(plan, extraction, store, time.monotonic() - started)
    return extraction


def _describe_plan(plan: ExtractionPlan) -> Extraction:
    """Print what the plan would store and what it would cost, for `--dry-run`."""
    for (dataset, split), table in plan.new_tables.items():
        say(f"Would store {annotations.describe(dataset, split, table)}")
    if plan.all_videos:
        print_estimate(plan)
    pending_count = sum(len(video.spans) for video in plan.pending_videos)
    return Extraction(extracted=0, already_done=plan.clip_count - pending_count, failed={})


def _run_plan(plan: ExtractionPlan, store: Store) -> Extraction:
    """Write the records, and then parse questions and extract videos on a cluster."""
    claims.sweep(store)  # Deletes the lock files and unfinished writes of killed jobs.
    ledger.drop_damaged_entries(store)
    annotations.write(store, plan.new_tables, replace=plan.options.replace)
    plan.new_tables.clear()  # Frees their memory for the workers.
    _remember_parser_choice(plan, store)
    _forget_unwanted_failed_spans(plan, store)

    # Which questions lack a parse can be known only once the new records are in the store.
    parse_work = None
    if plan.parse_stored_questions:
        parse_work = parsing.find_work(store, plan.parser, plan.shard.includes)

    tally = dispatch.Tally()
    if plan.pending_videos or (parse_work and parse_work.blocks):
        tally = _run_on_cluster(plan, store, parse_work)

    # Storing each set's recipe again repairs a damaged one, even if there was no other work.
    if not plan.pending_videos and all(store.node(name).is_dir() for name in plan.specs):
        _register_feature_sets(plan, store)
    if parse_work and store.node("parses").is_dir():
        store.ensure_set("parses", parse_work.parser.recipe)

    already_done = plan.clip_count - tally.extracted - len(tally.failed)
    return Extraction(extracted=tally.extracted, already_done=already_done, failed=tally.failed)


def _remember_parser_choice(plan: ExtractionPlan, store: Store) -> None:
    """Record in the store which data sets `--parser` turned parsing on or off for.

    The choice applies to the data sets of the command's annotation files. A parser that is named
    without any files applies to all data sets.
    """
    parser = plan.options.parser
    if not parser:
        return
    datasets = set(tables.datasets(store))
    if plan.datasets or parser == "none":
        datasets &= plan.datasets
    for dataset in datasets:
        parses.set_parsing_off(store, dataset, declined=parser == "none")


def _forget_unwanted_failed_spans(plan: ExtractionPlan, store: Store) -> None:
    """Clear the failures, and any features, of failed spans that no record asks for any more."""
    spans_by_video = {video.id: video.spans for video in plan.shard_videos}
    for clip in ledger.failures(store):
        video, span = parse_clip_id(clip)
        if span and video in spans_by_video and span not in spans_by_video[video]:
            for name in plan.specs:
                store.remove(store.node(name, clip))
            ledger.clear_failure(store, clip, list(plan.specs))


def _register_feature_sets(plan: ExtractionPlan, store: Store) -> None:
    """Write each feature set's recipe to the store, and record which clips it should hold."""
    for name, spec in plan.specs.items():
        store.ensure_set(name, spec.stored_recipe(), spec.extractor.kind)
    if plan.all_videos:
        clips = [clip for video in plan.all_videos for clip in video.clips]
        ledger.record_inputs(store, clips, plan.specs)


def _run_on_cluster(
    plan: ExtractionPlan, store: Store, parse_work: parsing.ParseWork | None
) -> dispatch.Tally:
    """Start or join a dask cluster, parse the blocks of questions, and extract the videos."""
    options = plan.options
    videos = plan.pending_videos
    block_count = len(parse_work.blocks) if parse_work else 0
    local_device = None
    if videos and not options.scheduler:  # Workers of the user's cluster choose their own.
        with working("Loading torch"):
            local_device = choose_device(options.device)
    task_count = max(len(videos), block_count)
    shape = cluster.local_shape(options.workers, task_count, local_device)
    job = ExtractionJob(
        store=store.path.absolute(),
        specs=plan.specs,
        precision=options.precision,
        deadline=options.deadline,
        torch_threads=None if options.scheduler else shape.torch_threads,
        device=local_device or options.device,
    )
    with cluster.connect(options.scheduler, shape) as client:
        workers = []
        if videos:
            # The networks load first, so that a recipe with unusable weights is never stored.
            workers = dispatch.load_networks(client, job)
            _register_feature_sets(plan, store)
        if parse_work and parse_work.blocks:
            if local_device == "cuda" and block_count > _BLOCKS_WORTH_A_CPU_JOB:
                warn(
                    "Note: the GPU is idle while the questions are parsed. Next time, store the "
                    "annotations in a CPU job first."
                )
            parsing.parse_blocks(client, store, parse_work)
        if not videos:
            return dispatch.Tally()
        return dispatch.extract_videos(client, job, videos, workers)


def _print_summary(
    plan: ExtractionPlan, extraction: Extraction, store: Store, seconds: float
) -> None:
    """Print how many videos were extracted, were already done or failed, and the time taken."""
    spans = [span for video in plan.shard_videos for span in video.spans if span is not None]
    with_spans = f", with {len(spans):,} spans" if spans else ""
    say(
        f"{len(plan.shard_videos):,} videos{with_spans}: {extraction.extracted:,} extracted, "
        f"{extraction.already_done:,} already done, {len(extraction.failed):,} failed, in "
        f"{format_duration(seconds)}. Store: {store.path}"
    )
    if not nodes.children(store.node("records")):
        warn("The store has no questions yet. Add them with `vqa extract --annotations PATH`.")
