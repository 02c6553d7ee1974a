"""`vqa predict`"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vqa.commands.flags import (
    AllowMissing,
    Annotations,
    Columns,
    Dataset,
    DeviceFlag,
    Devices,
    Json,
    ModelFile,
    MovedConfig,
    MovedParser,
    MovedWeights,
    Nodes,
    Requeue,
    Spans,
    Unlabelled,
    VideoNames,
    Videos,
)
from vqa.commands.requeue import requeueing
from vqa.common.console import print_json


def predict(
    run: Annotated[Path, Argument(help="A finished run.")],
    store: Annotated[
        Path | None,
        Option(
            envvar="VQA_STORE",
            help="The store to read. Default: the run's, or features.zarr with --videos.",
        ),
    ] = None,
    dataset: Dataset = None,
    split: Annotated[
        str | None,
        Option(help="The split to predict. Default: the test splits, or the only split."),
    ] = None,
    features: Annotated[
        str | None,
        Option(help="This store's names for the imported feature sets that the run reads."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="eval.KEY=VALUE", help="Change an eval setting. May be repeated."),
    ] = None,
    name: Annotated[
        str | None, Option(help="A name for this evaluation. Default: DATASET-SPLIT")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write to. Default: RUN/evals/NAME")
    ] = None,
    videos: Videos = None,
    annotations: Annotations = None,
    column: Columns = None,
    spans: Spans = None,
    unlabelled: Unlabelled = None,
    video_names: VideoNames = None,
    model: ModelFile = None,
    weights: MovedWeights = None,
    detector_config: MovedConfig = None,
    parser: MovedParser = None,
    device: DeviceFlag = None,
    devices: Devices = 1,
    nodes: Nodes = 1,
    allow_missing: AllowMissing = False,
    requeue: Requeue = False,
    as_json: Json = False,
) -> None:
    """Score a finished run on any split, data set or new videos; or, without labels, predict.

    The run's weights and its own results stay as they are. The same command again resumes.

    \b
    Examples:
      vqa predict runs/dsr --split val
      vqa predict runs/scga --set eval.beam=10 --name beam10
      vqa predict runs/dsr --videos new/ --annotations new.csv --store new.zarr
    """
    options = dict(locals())
    for own in ("requeue", "as_json", "assignments", "column"):
        del options[own]
    options |= {
        "annotations": annotations or (),
        "features": features or (),
        "columns": column or (),
        "unlabelled": unlabelled or (),
    }
    with requeueing(requeue), redirect_stdout(sys.stderr if as_json else sys.stdout):
        from vqa import pipeline
        from vqa.common.hardware import choose_device, is_first_process, keep_freed_memory
        from vqa.report import formats, sheets
        from vqa.tasks.settings import parse_assignments

        if choose_device(device) == "cpu":
            keep_freed_memory()
        results = pipeline.predict(settings=parse_assignments(assignments or ()), **options)
    if is_first_process():
        print_json(results) if as_json else formats.show(sheets.report(results))
