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
        Precision, Option(help="The networks' precision. auto uses bf16 if the hardware has it.")
    ] = Precision.auto,
    parser: Parser = None,
    dataset: Annotated[str | None, Option(help="Store the annotations under this name.")] = None,
    column: Columns = None,
    spans: Spans = None,
    unlabelled: Unlabelled = None,
    video_names: VideoNames = None,
    workers: Workers = None,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="The address of a dask scheduler to send the work to."),
    ] = None,
    shard: Annotated[
        str | None,
        Option(metavar="I/N", help="Process shard I of N, counted from 0, for job arrays."),
    ] = None,
    deadline: Annotated[float, Option(help="Seconds that decoding one video may take.")] = 600,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Estimate the time and disk space needed, and extract nothing."),
    ] = False,
    device: DeviceFlag = None,
    requeue: Requeue = False,
    backbone: Backbone = None,
    backbone_weights: Annotated[
        Path | None, recipe_option("A local file of the image model's weights.")
    ] = None,
    grid_frames: Annotated[
        int | None, recipe_option("Number of frames to sample from each video for grids.", 32)
    ] = None,
    grid_size: Annotated[
        int | None,
        recipe_option("Width and height, in pixels, to which frames are resized for grids.", 224),
    ] = None,
    grid_cells: Annotated[
        int | None,
        recipe_option(
            "Pool each grid to this many rows and columns. Default: 4 for a hub model, else all."
        ),
    ] = None,
    detector_config: Annotated[
        str | None, recipe_option("A detectron2 config: a YAML file, or a name in its model zoo.")
    ] = None,
    detector_weights: Annotated[
        Path | None, recipe_option("A local file of the detector's weights.")
    ] = None,
    object_frames: Annotated[
        int | None, recipe_option("Number of frames to sample from each video for objects.", 15)
    ] = None,
    objects: Annotated[
        int | None, recipe_option("Number of objects to keep in each frame.", 6)
    ] = None,
    object_size: Annotated[
        int | None, recipe_option("Length of a frame's shorter side, in pixels, for the detector.")
    ] = None,
    proposals: Annotated[
        int | None, recipe_option("Number of regions that Faster R-CNN proposes in each frame.")
    ] = None,
    min_score: Annotated[
        float | None, recipe_option("Drop objects whose detection score is below this.", 0.05)
    ] = None,
    folder_fps: Annotated[
        float | None, recipe_option("Frames per second of videos that are folders of images.", 3)
    ] = None,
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
