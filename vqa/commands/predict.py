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
    MovedTextModel,
    MovedWeights,
    Nodes,
    Requeue,
    SkipBadRows,
    Spans,
    Unlabelled,
    VideoNames,
    Videos,
)
from vqa.commands.requeue import requeue_on_signal
from vqa.common.console import print_json


def _show_report(predictions_file: Path) -> None:
    """Print the report of the evaluation that wrote EVALUATION/predictions/SPLIT.json."""
    from vqa.report import collect, formats, sheets

    evaluations = collect.finished_runs([predictions_file.parents[1]])
    formats.show(sheets.report_sheets(collect.collect(evaluations)))


def predict(
    run: Annotated[Path | None, Argument(help="A finished run. Leave it out with --vlm.")] = None,
    vlm: Annotated[
        str | None,
        Option(
            metavar="HUB_NAME|FOLDER",
            help="Score this vision-language model from stored frames, without training it.",
        ),
    ] = None,
    blind: Annotated[
        bool, Option("--blind", help="With --vlm, give the model the questions without video.")
    ] = False,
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
        Option(
            help="This store's names for the imported feature sets that the run reads. With "
            "--vlm, the sets to read, such as frames,speech."
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="eval.KEY=VALUE",
            help="Change an eval setting, or any with --vlm. May be repeated.",
        ),
    ] = None,
    name: Annotated[
        str | None, Option(help="A name for this evaluation. Default: DATASET-SPLIT")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The folder to write to. Default: RUN/evals/NAME, or one in runs/ with --vlm.",
        ),
    ] = None,
    videos: Videos = None,
    annotations: Annotations = None,
    column: Columns = None,
    spans: Spans = None,
    unlabelled: Unlabelled = None,
    skip_bad_rows: SkipBadRows = False,
    video_names: VideoNames = None,
    model: ModelFile = None,
    weights: MovedWeights = None,
    detector_config: MovedConfig = None,
    parser: MovedParser = None,
    text_model: MovedTextModel = None,
    device: DeviceFlag = None,
    devices: Devices = 1,
    nodes: Nodes = 1,
    allow_missing: AllowMissing = False,
    requeue: Requeue = False,
    as_json: Json = False,
) -> None:
    """Predict with a finished run on any split, data set or new videos, and score any labels.

    The run's weights and its own results stay as they are. Run the same command again to resume.

    \b
    Examples:
      vqa predict runs/dsr --split val
      vqa predict runs/scga --set eval.beam=10 --name beam10
      vqa predict runs/dsr --videos new/ --annotations new.csv --store new.zarr
      vqa predict --vlm Qwen/Qwen3-VL-4B-Instruct
    """
    # With --json, stdout must hold nothing but the results.
    with requeue_on_signal(requeue), redirect_stdout(sys.stderr if as_json else sys.stdout):
        from vqa import pipeline
        from vqa.common.hardware import choose_device
        from vqa.common.process import is_first_process, keep_freed_memory
        from vqa.tasks.settings import parse_assignments

        if choose_device(device) == "cpu":
            keep_freed_memory()
        results = pipeline.predict(
            run=run,
            vlm=vlm,
            blind=blind,
            store=store,
            dataset=dataset,
            split=split,
            features=features or (),
            settings=parse_assignments(assignments or ()),
            name=name,
            out=out,
            videos=videos,
            annotations=annotations or (),
            columns=column or (),
            spans=spans,
            unlabelled=unlabelled or (),
            skip_bad_rows=skip_bad_rows,
            video_names=video_names,
            model=model,
            weights=weights,
            detector_config=detector_config,
            parser=parser,
            text_model=text_model,
            device=device,
            devices=devices,
            nodes=nodes,
            allow_missing=allow_missing,
        )
    if not is_first_process():
        return
    if as_json:
        print_json(results)
    else:
        _show_report(predictions_file=Path(results[0]["predictions"]))
