"""`vqa run`: extract, train and report in one command."""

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
    Replace,
    RunPath,
    Seed,
    StorePath,
    Videos,
    Workers,
)
from vqa.commands.report import report
from vqa.commands.startup import announce_loading
from vqa.commands.train import build_training_request
from vqa.common.process import is_first_process


def run(
    model: Model,
    videos: Videos = None,
    annotations: Annotations = None,
    store: StorePath = DEFAULT_STORE,
    detector: DetectorFlag = Detector.auto,
    parser: Parser = None,
    column: Columns = None,
    replace: Replace = False,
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
    """Extract features, train a model and report, all in one go.

    This does the work of `vqa extract`, `vqa train` and `vqa report`, and extracts only the
    features that the model reads. If it is interrupted, run the same command again to resume. Use
    the three separate commands for options that are not listed here.

    \b
    Example:
      vqa run dsr --videos charades/ --annotations agqa/
    """
    with announce_loading():
        from vqa.pipeline import extract_features
        from vqa.runtime.launch import find_process_layout
        from vqa.workflows.training import train

    request = build_training_request(
        assignments,
        seed,
        features=None,
        model=model,
        store=store,
        dataset=dataset,
        run=run,
        preset=preset,
        config=config,
        device=device,
        devices=devices,
        blind=blind,
        allow_missing=allow_missing,
    )
    request.settings()  # Reports a mistyped setting before the hours of extraction.

    # With --devices, `train` reruns this command in child processes, after extraction is over.
    layout = find_process_layout(devices, nodes=1)
    is_child_process = layout.launcher == "vqa" and layout.rank > 0
    some_videos_failed = False
    if not is_child_process:
        needs_only_questions = blind and annotations
        extraction = extract_features(
            None if needs_only_questions else videos,
            annotations or (),
            store,
            features=request.spec.features[0],  # the kind that the model reads by default
            detector=detector.value,
            parser=parser,
            dataset=dataset if annotations else None,
            columns=column or (),
            replace=replace,
            workers=workers,
            device=device,
        )
        some_videos_failed = bool(extraction.failed)

    run_folder = train(request)
    if layout.world_size == 1 or is_first_process():
        report([run_folder.path])
    if some_videos_failed:
        raise typer.Exit(SOME_VIDEOS_FAILED)
