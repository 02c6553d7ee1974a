"""`vqa extract`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from vqa.commands.flags import (
    DEFAULT_STORE,
    SOME_VIDEOS_FAILED,
    Annotations,
    Backbone,
    Columns,
    Detector,
    DetectorFlag,
    DeviceFlag,
    Parser,
    Precision,
    Requeue,
    Spans,
    StorePath,
    Unlabelled,
    VideoNames,
    Videos,
    Workers,
    recipe_option,
)
from vqa.commands.requeue import requeueing


def extract(
    videos: Videos = None,
    annotations: Annotations = None,
    store: StorePath = DEFAULT_STORE,
    features: Annotated[
        str | None,
        Option(
            help="grids (for DSR), objects (for SCGA), or the store's sets. Default: both kinds."
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(help="What to call the feature set. Repeat it, with --backbone, for more."),
    ] = None,
    detector: DetectorFlag = Detector.auto,
    precision: Annotated[
        Precision, Option(help="auto takes bf16 where the hardware has it.")
    ] = Precision.auto,
    parser: Parser = None,
    dataset: Annotated[str | None, Option(help="Store the annotations under this name.")] = None,
    column: Columns = None,
    spans: Spans = None,
    unlabelled: Unlabelled = None,
    video_names: VideoNames = None,
    workers: Workers = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this dask cluster.")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Do share I of N, from 0.")] = None,
    deadline: Annotated[float, Option(help="Seconds that decoding one video may take.")] = 600,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate videos, bytes, files and time.")
    ] = False,
    device: DeviceFlag = None,
    requeue: Requeue = False,
    backbone: Backbone = None,
    backbone_weights: Annotated[Path | None, recipe_option("A local file of its weights.")] = None,
    grid_frames: Annotated[int | None, recipe_option("Frames a video.", 32)] = None,
    grid_size: Annotated[int | None, recipe_option("Pixels a side.", 224)] = None,
    grid_cells: Annotated[
        int | None,
        recipe_option(
            "Average a grid down to this many cells a side. Default: 4 for a hub model, else all."
        ),
    ] = None,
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
      vqa extract --videos clips/ --name siglip --backbone google/siglip-base-patch16-224
      vqa extract --annotations train=questions.csv
    """
    options = dict(locals())
    if videos is None and not annotations and not parser:
        raise typer.BadParameter("give --videos DIR, --annotations PATH, or both.")
    from vqa.pipeline import extract_features

    options |= {"annotations": annotations or (), "columns": options.pop("column") or ()}
    options |= {"detector": detector.value, "precision": precision.value, "name": name or ()}
    options |= {"features": features or (), "unlabelled": unlabelled or ()}
    with requeueing(options.pop("requeue")):
        done = extract_features(**options)
    if done.failed:
        raise typer.Exit(SOME_VIDEOS_FAILED)
