"""`vqa run`"""

import typer

from vqa.commands.flags import (
    DEFAULT_STORE,
    SOME_VIDEOS_FAILED,
    AllowMissing,
    Annotations,
    Assignments,
    Blind,
    Columns,
    Config,
    Dataset,
    Detector,
    DetectorFlag,
    DeviceFlag,
    Devices,
    Model,
    Parser,
    PresetFlag,
    RunPath,
    Seed,
    StorePath,
    Videos,
    Workers,
)
from vqa.commands.report import report
from vqa.commands.train import request_of


def run(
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
    device: DeviceFlag = None,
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
    from vqa.common.hardware import is_first_process
    from vqa.pipeline import extract_features
    from vqa.runtime.launch import find_place
    from vqa.workflows.training import train

    for name in ("videos", "annotations", "detector", "parser", "column", "workers"):
        del options[name]
    request, failed = request_of(features=None, **options), False
    request.settings()  # A mistyped setting should not wait for hours of extraction.
    place = find_place(devices, 1)
    if place.launcher != "vqa" or place.rank == 0:  # Those that we start come after it.
        done = extract_features(
            None if blind and annotations else videos,
            annotations or (),
            store,
            features=request.spec.features[0],
            detector=detector.value,
            parser=parser,
            dataset=dataset if annotations else None,
            columns=column or (),
            workers=workers,
            device=device,
        )
        failed = bool(done.failed)
    finished = train(request)
    if place.size == 1 or is_first_process():
        report([finished.path])
    if failed:
        raise typer.Exit(SOME_VIDEOS_FAILED)
