"""The `vqa` command: arguments in, text and exit codes out. Stages are imported when they run."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from vqa import __version__, cli_store
from vqa.console import print_json, say, warn
from vqa.errors import VqaError
from vqa.flags import (
    DEFAULT_STORE,
    AllowMissing,
    Annotations,
    Assignments,
    Backbone,
    Blind,
    Columns,
    Config,
    Dataset,
    Detector,
    DetectorFlag,
    Devices,
    Format,
    FormatFlag,
    Json,
    Model,
    Parser,
    Precision,
    PresetFlag,
    RunPath,
    Seed,
    StorePath,
    Videos,
    Workers,
    recipe_option,
)

SOME_VIDEOS_FAILED = 3
app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(cli_store.app, name="store")


def _print_version(asked: bool) -> None:
    if asked:
        say(f"vqa {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Video question answering, from checked features to reports with controls.

    \b
    Example:
      vqa extract --videos charades/
      vqa train dsr
      vqa report

    Exit codes: 0 done, 1 stopped, 2 usage, 3 finished but some videos failed.
    """


@app.command()
def extract(
    videos: Videos = None,
    annotations: Annotations = None,
    store: StorePath = DEFAULT_STORE,
    features: Annotated[
        str, Option(help="grids (for DSR), objects (for SCGA) or both.")
    ] = "grids,objects",
    detector: DetectorFlag = Detector.auto,
    precision: Annotated[
        Precision, Option(help="auto takes bf16 where the hardware has it.")
    ] = Precision.auto,
    parser: Parser = None,
    dataset: Annotated[str | None, Option(help="Store the annotations under this name.")] = None,
    column: Columns = None,
    workers: Workers = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this dask cluster.")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Do share I of N, from 0.")] = None,
    deadline: Annotated[float, Option(help="Seconds that decoding one video may take.")] = 600,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate videos, bytes, files and time.")
    ] = False,
    backbone: Backbone = None,
    backbone_weights: Annotated[Path | None, recipe_option("A local file of its weights.")] = None,
    grid_frames: Annotated[int | None, recipe_option("Frames a video.", 32)] = None,
    grid_size: Annotated[int | None, recipe_option("Pixels a side.", 224)] = None,
    detector_config: Annotated[str | None, recipe_option("A detectron2 YAML or zoo name.")] = None,
    detector_weights: Annotated[Path | None, recipe_option("A local file of its weights.")] = None,
    object_frames: Annotated[int | None, recipe_option("Frames a video.", 15)] = None,
    objects: Annotated[int | None, recipe_option("Objects a frame.", 6)] = None,
    object_size: Annotated[int | None, recipe_option("The shorter side, in pixels.")] = None,
    proposals: Annotated[int | None, recipe_option("Faster R-CNN's regions a frame.")] = None,
    min_score: Annotated[float | None, recipe_option("The least score of an object.", 0.05)] = None,
    folder_fps: Annotated[float | None, recipe_option("The rate of folders of frames.", 3)] = None,
) -> None:
    """Put videos' features and annotations into a store.

    A rerun does only what is missing. Recipe options that are left out take the store's values.

    \b
    Examples:
      vqa extract --videos charades/ --annotations agqa/
      vqa extract --videos clips/ --features grids --shard 3/8
      vqa extract --annotations train=questions.csv
    """
    options = dict(locals())
    if videos is None and not annotations:
        raise typer.BadParameter("give --videos DIR, --annotations PATH, or both.")
    from vqa.pipeline import extract_features

    options |= {"annotations": annotations or (), "columns": options.pop("column") or ()}
    if extract_features(
        **options | {"detector": detector.value, "precision": precision.value}
    ).failed:
        raise typer.Exit(SOME_VIDEOS_FAILED)


@app.command()
def train(
    model: Model,
    store: StorePath = DEFAULT_STORE,
    dataset: Dataset = None,
    run: RunPath = None,
    preset: PresetFlag = None,
    config: Config = None,
    assignments: Assignments = None,
    seed: Seed = None,
    devices: Devices = 1,
    nodes: Annotated[int, Option(min=1, help="Nodes, under srun or torchrun.")] = 1,
    blind: Blind = False,
    allow_missing: AllowMissing = False,
) -> None:
    """Train a model from a store, then predict and score its test split.

    The same command again resumes an unfinished run.

    \b
    Examples:
      vqa train dsr
      vqa train scga --blind --preset small
      vqa train dsr --devices 4 --set train.epochs=5 --run runs/short
    """
    _train(**locals())


def _train(
    model: Model, preset: StrEnum | None, assignments: list[str] | None, **options: Any
) -> Path:
    from vqa.pipeline import train_model
    from vqa.train.settings import parse_assignments

    settings = parse_assignments(assignments or ())
    return train_model(model.value, preset=preset and preset.value, settings=settings, **options)


@app.command()
def report(
    runs: Annotated[
        list[Path] | None, Argument(help="Runs, or folders of runs. Default: runs/")
    ] = None,
    as_json: Json = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write one offline page.")
    ] = None,
    videos: Annotated[
        Path | None, Option(help="For the page's frames, if the videos moved.")
    ] = None,
    layout: FormatFlag = None,
) -> None:
    """Show scores beside their controls, intervals and protocol.

    \b
    Examples:
      vqa report
      vqa report runs/dsr runs/dsr-blind --format latex
      vqa report --html report.html
    """
    from vqa.report import collect, formats, sheets

    if as_json and layout:
        raise typer.BadParameter("give --json or --format, not both.")
    results = collect.collect(collect.finished_runs(runs or []))
    if html:  # First, as a reader such as `head` may close the output early.
        from vqa.extract.thumbnails import Thumbnails
        from vqa.report.page import write_page

        write_page(html, results, Thumbnails(videos))
    if as_json:
        print_json(results)
    elif layout is Format.csv:
        print(formats.results_csv(results), end="")
    else:
        formats.output(sheets.report(results), layout)
    if html:
        warn(f"Wrote {html}.")


@app.command("run")
def run_all(
    model: Model,
    videos: Videos = None,
    annotations: Annotations = None,
    store: StorePath = DEFAULT_STORE,
    detector: DetectorFlag = Detector.auto,
    parser: Parser = None,
    column: Columns = None,
    workers: Workers = None,
    dataset: Dataset = None,
    run: RunPath = None,
    preset: PresetFlag = None,
    config: Config = None,
    assignments: Assignments = None,
    seed: Seed = None,
    devices: Devices = 1,
    blind: Blind = False,
    allow_missing: AllowMissing = False,
) -> None:
    """Extract what the model needs, train it and report.

    \b
    Example:
      vqa run dsr --videos charades/ --annotations agqa/
    """
    options = dict(locals())
    from vqa.hardware import is_first_process
    from vqa.pipeline import extract_features
    from vqa.train.run import Request
    from vqa.train.settings import parse_assignments
    from vqa.train.splits import FEATURE

    for name in ("videos", "annotations", "detector", "parser", "column", "workers"):
        del options[name]
    # A mistyped setting should not wait for hours of extraction.
    overrides = parse_assignments(assignments or ())
    Request(
        model=model.value,
        store=store,
        preset=preset and preset.value,
        config=config,
        overrides=overrides,
    ).settings()
    failed = False
    if devices == 1 or is_first_process() or "SLURM_PROCID" in os.environ:
        failed = bool(
            extract_features(
                None if blind and annotations else videos,
                annotations or (),
                store,
                features=FEATURE[model],
                detector=detector.value,
                parser=parser,
                dataset=dataset if annotations else None,
                columns=column or (),
                workers=workers,
            ).failed
        )
    finished = _train(**options)
    if devices == 1 or is_first_process():
        report([finished])
    if failed:
        raise typer.Exit(SOME_VIDEOS_FAILED)


class Edition(StrEnum):
    dstc7 = "dstc7"
    dstc8 = "dstc8"
    dstc10 = "dstc10"


@app.command()
def score(
    predictions: Annotated[Path, Argument(help="Any model's predictions; see docs/report.md.")],
    references: Annotated[Path, Option(metavar="FILE", help="The benchmark's labelled file.")],
    edition: Annotated[
        Edition | None,
        Option(case_sensitive=False, help="AVSD's stop words. Default: by file name."),
    ] = None,
    split: Annotated[str | None, Option(help="For a file with several. Default: test.")] = None,
    column: Columns = None,
    as_json: Json = False,
) -> None:
    """Score predictions as the benchmark does.

    \b
    Example:
      vqa score output.json --references test_set4DSTC7-AVSD_multiref.json
    """
    from vqa.datasets.layouts import parse_columns
    from vqa.report import formats, sheets
    from vqa.report.score import score

    result = score(
        predictions, references, edition=edition, split=split, columns=parse_columns(column or ())
    )
    if as_json:
        for note in result.get("scorer", {}).get("notes", ()):
            warn(note)
        print_json(result)
    else:
        formats.show(
            sheets.scores(f"{result['dataset']}, {result['examples']:,} examples", [result])
        )


@app.command()
def ask(
    video: Annotated[Path, Argument(help="A video, or a folder of numbered frames.")],
    run: Annotated[Path, Option("--run", metavar="RUN", help="A finished run.")],
    question: Annotated[str | None, Argument(help="Left out, a conversation starts.")] = None,
    option: Annotated[
        list[str] | None, Option(help="For a multiple-choice run. Repeat it.")
    ] = None,
    caption: Annotated[str | None, Option(help="For SCGA: a description of the video.")] = None,
    explain: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw what it attended to.")
    ] = None,
    weights: Annotated[
        Path | None, Option(help="The run's backbone or detector, if moved.")
    ] = None,
    detector_config: Annotated[Path | None, Option(help="The run's config, if moved.")] = None,
    parser: Annotated[str | None, Option(help="The run's spaCy model, if moved.")] = None,
    as_json: Json = False,
) -> None:
    """Answer about one video. The run needs no store.

    \b
    Examples:
      vqa ask clip.mp4 "What did they do first?" --run runs/dsr --explain why.png
      vqa ask clip.mp4 --run runs/scga
    """
    from vqa.ask import load_run
    from vqa.conversation import converse

    loaded = load_run(run, weights=weights, detector_config=detector_config, parser=parser)
    converse(
        loaded,
        video,
        question,
        as_json=as_json,
        options=option or (),
        caption=caption,
        explain=explain,
    )


@app.command()
def ablate(
    model: Model,
    store: StorePath = DEFAULT_STORE,
    dataset: Dataset = None,
    table: Annotated[
        int | None, Option(help="The paper's table. Default: 5 (DSR), 2 (SCGA).")
    ] = None,
    rows: Annotated[str | None, Option(help="Rows by name, with commas; or main, or all.")] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds, from 0.")] = 3,
    shard: Annotated[str | None, Option(metavar="I/N", help="Train share I of N, from 0.")] = None,
    run: Annotated[Path | None, Option(help="The runs' folder. Default: ablations/MODEL")] = None,
    preset: PresetFlag = None,
    config: Config = None,
    assignments: Assignments = None,
    allow_missing: AllowMissing = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the table; train nothing.")] = False,
    as_json: Json = False,
    layout: FormatFlag = None,
) -> None:
    """Run a paper's ablation table, and print its figures beside ours.

    Finished runs are kept, so the same command resumes, or prints the table of an array job.

    \b
    Examples:
      vqa ablate dsr --table 4 --seeds 2
      vqa ablate scga --rows full,no-video-reasoner --shard 0/6
    """
    from contextlib import redirect_stdout

    from vqa import ablation
    from vqa.report import formats
    from vqa.train.run import Request
    from vqa.train.settings import parse_assignments

    chosen = ablation.choose_rows(model, table, rows)
    base = Request(
        model=model.value,
        store=store,
        dataset=dataset,
        run=run or Path("ablations", model),
        preset=preset and preset.value,
        config=config,
        overrides=parse_assignments(assignments or ()),
        allow_missing=allow_missing,
    )
    if not dry_run:
        with redirect_stdout(sys.stderr if as_json or layout else sys.stdout):
            ablation.train_rows(base, chosen, seeds, shard)
    measured = ablation.measure(base, chosen, seeds)
    if as_json:
        print_json(measured)
    elif layout is Format.csv:
        print(formats.delimited(measured), end="")
    else:
        formats.output([ablation.sheet(model, measured)], layout)


@app.command()
def fetch(
    detector: DetectorFlag = Detector.auto, backbone: Backbone = None, parser: Parser = None
) -> None:
    """Download all weights, for nodes without a network.

    \b
    Example, on a login node:
      HF_HOME=/shared/hf VQA_CACHE=/shared/vqa vqa fetch
    """
    from vqa.extract.fetch import fetch

    fetch(detector.value, backbone, parser)


@app.command()
def demo(
    folder: Annotated[Path, Option(help="Where its videos, store and runs go.")] = Path("vqa-demo"),
) -> None:
    """Make small videos, extract them, train both models and report."""
    from vqa.demo import run_demo

    report(run_demo(folder))
    video = folder / "videos" / "test000.mp4"
    say(f'Next: vqa ask {video} "What colour came first?" --run {folder}/runs/dsr')


def main() -> None:
    try:
        app(prog_name="vqa")
    except VqaError as error:
        warn(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        warn(f"Error: {error}. Check the path, its permissions and the free space, and run again.")
        sys.exit(1)
