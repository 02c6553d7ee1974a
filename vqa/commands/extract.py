"""The `vqa extract` command."""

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
    Replace,
    Requeue,
    SkipBadRows,
    Spans,
    StorePath,
    Unlabelled,
    VideoNames,
    Videos,
    Workers,
    recipe_option,
)
from vqa.commands.requeue import requeue_on_signal


def extract(
    videos: Videos = None,
    annotations: Annotations = None,
    store: StorePath = DEFAULT_STORE,
    features: Annotated[
        str | None,
        Option(
            metavar="NAME[,NAME]",
            help="What to extract: grids (for DSR), objects (for SCGA), frames, sound, speech, "
            "or a feature set that the store has. Default: grids,objects.",
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(
            help="The feature set's name, by default that of --features. To make several sets "
            "from one decoding, repeat it, with one --backbone for each.",
        ),
    ] = None,
    detector: DetectorFlag = Detector.auto,
    precision: Annotated[
        Precision,
        Option(help="The precision that the networks run in. auto is the hardware's fastest."),
    ] = Precision.auto,
    parser: Parser = None,
    dataset: Annotated[
        str | None, Option(help="The name of the data set to store the annotations in.")
    ] = None,
    column: Columns = None,
    spans: Spans = None,
    unlabelled: Unlabelled = None,
    video_names: VideoNames = None,
    skip_bad_rows: SkipBadRows = False,
    replace: Replace = False,
    workers: Workers = None,
    scheduler: Annotated[
        str | None,
        Option(
            metavar="ADDRESS", help="Send the work to this dask scheduler, and start no workers."
        ),
    ] = None,
    shard: Annotated[
        str | None,
        Option(metavar="I/N", help="Process shard I of N, counted from 0, for job arrays."),
    ] = None,
    deadline: Annotated[
        float, Option(help="A video fails if decoding it takes more seconds than this.")
    ] = 600,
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
        recipe_option(
            "Width and height, in pixels, to which frames are resized for grids. Default: 224, "
            "or a hub model's own size."
        ),
    ] = None,
    grid_cells: Annotated[
        int | None,
        recipe_option(
            "Average each grid down to this many rows and columns. Default: 4 for a hub model, "
            "and no pooling for a timm model."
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
        int | None,
        recipe_option(
            "Length of a frame's shorter side, in pixels, for the detector. Default: at most 480 "
            "for DETR, and the config's for Faster R-CNN."
        ),
    ] = None,
    proposals: Annotated[
        int | None,
        recipe_option(
            "Number of regions that Faster R-CNN proposes in each frame. Default: the config's."
        ),
    ] = None,
    min_score: Annotated[
        float | None, recipe_option("Drop objects whose detection score is below this.", 0.05)
    ] = None,
    frame_count: Annotated[
        int | None, recipe_option("Number of frames to store from each video.", 16)
    ] = None,
    frame_size: Annotated[
        int | None, recipe_option("Shrink stored frames to this longer side, in pixels.", 512)
    ] = None,
    audio_encoder: Annotated[
        str | None,
        recipe_option("Hub name or folder of the model that encodes sound. Default: whisper-base."),
    ] = None,
    transcriber: Annotated[
        str | None,
        recipe_option("Hub name or folder of the Whisper model for videos without subtitles."),
    ] = None,
    subtitles: Annotated[
        Path | None, recipe_option("A folder of subtitle files that are named as their videos.")
    ] = None,
    folder_fps: Annotated[
        float | None, recipe_option("Frames per second of videos that are folders of images.", 3)
    ] = None,
) -> None:
    """Extract the features of videos, and store them with their questions.

    Running the command again does only what is missing. A feature set remembers the options that
    it was made with, so they can be left out later. If some videos fail, the others are still
    stored, and the exit code is 3.

    \b
    Examples:
      vqa extract --videos charades/ --annotations agqa/
      vqa extract --videos clips/ --features grids --shard 3/8
      vqa extract --videos clips/ --name siglip --backbone google/siglip-base-patch16-224
      vqa extract --annotations train=questions.csv
    """
    if videos is None and not annotations and not parser:
        raise typer.BadParameter("give --videos DIR, --annotations PATH, or both.")
    from vqa.pipeline import extract_features

    with requeue_on_signal(requeue):
        extraction = extract_features(
            videos=videos,
            annotations=annotations or (),
            store=store,
            features=features or (),
            name=name or (),
            detector=detector.value,
            precision=precision.value,
            parser=parser,
            dataset=dataset,
            columns=column or (),
            spans=spans,
            unlabelled=unlabelled or (),
            skip_bad_rows=skip_bad_rows,
            replace=replace,
            video_names=video_names,
            workers=workers,
            scheduler=scheduler,
            shard=shard,
            deadline=deadline,
            dry_run=dry_run,
            device=device,
            backbone=backbone,
            backbone_weights=backbone_weights,
            grid_frames=grid_frames,
            grid_size=grid_size,
            grid_cells=grid_cells,
            detector_config=detector_config,
            detector_weights=detector_weights,
            object_frames=object_frames,
            objects=objects,
            object_size=object_size,
            proposals=proposals,
            min_score=min_score,
            frame_count=frame_count,
            frame_size=frame_size,
            audio_encoder=audio_encoder,
            transcriber=transcriber,
            subtitles=subtitles,
            folder_fps=folder_fps,
        )
    if extraction.failed:
        raise typer.Exit(SOME_VIDEOS_FAILED)
