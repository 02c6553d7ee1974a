"""`vqa train`: train a model on a store, and score it on the test split."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from vqa.commands.flags import (
    DEFAULT_STORE,
    AllowMissing,
    Assignments,
    Blind,
    Config,
    Dataset,
    DeviceFlag,
    Devices,
    FeatureSets,
    Model,
    Nodes,
    Preset,
    PresetFlag,
    Requeue,
    RunPath,
    Seed,
    StorePath,
)
from vqa.commands.requeue import requeue_on_signal
from vqa.commands.startup import announce_loading

if TYPE_CHECKING:
    from vqa.workflows.request import TrainingRequest


def build_training_request(
    assignments: list[str] | None,
    seed: int | None,
    features: str | None,
    *,
    preset: Preset | None,
    **request_fields: Any,
) -> "TrainingRequest":
    """Build a training request from command-line values. `assignments` are the values of --set.

    If training will run on a CPU, this also tunes the process's memory allocator for it.
    """
    from vqa.common.hardware import choose_device
    from vqa.common.process import keep_freed_memory
    from vqa.stores.features.kinds import split_set_names
    from vqa.tasks.settings import parse_assignments
    from vqa.workflows.request import TrainingRequest

    overrides = parse_assignments(assignments or ())
    if seed is not None:
        overrides["train.seed"] = seed
    request = TrainingRequest(
        overrides=overrides,
        features=split_set_names(features),
        preset=preset.value if preset else None,
        **request_fields,
    )
    if choose_device(request.device) == "cpu":
        keep_freed_memory()
    return request


def train(
    model: Model,
    store: StorePath = DEFAULT_STORE,
    dataset: Dataset = None,
    features: FeatureSets = None,
    run: RunPath = None,
    init: Annotated[
        Path | None,
        Option(
            metavar="RUN", help="Fine-tune: start from the weights and settings in this run folder."
        ),
    ] = None,
    preset: PresetFlag = None,
    config: Config = None,
    assignments: Assignments = None,
    seed: Seed = None,
    device: DeviceFlag = None,
    devices: Devices = 1,
    nodes: Nodes = 1,
    blind: Blind = False,
    allow_missing: AllowMissing = False,
    validation: Annotated[
        bool,
        Option(
            "--validation",
            help="Print only the validation score, for choosing settings. The test's is saved.",
        ),
    ] = False,
    requeue: Requeue = False,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Only estimate the time and memory needed, from a few steps."),
    ] = False,
) -> None:
    """Train a model, then score it on the test split.

    Training reads the features and questions that `vqa extract` put in the store. It writes the
    weights, predictions and scores to a folder, called a run. If it is interrupted, run the same
    command again to resume.

    \b
    Examples:
      vqa train dsr
      vqa train dsr --preset best --features siglip
      vqa train scga --features i3d,vggish --init runs/scga
      vqa train dsr --devices 4 --set train.epochs=5 --run runs/short
      vqa train my_model.py --blind
    """
    with requeue_on_signal(requeue):
        with announce_loading():
            from vqa.workflows import training
            from vqa.workflows.dry_run import estimate_training

        request = build_training_request(
            assignments,
            seed,
            features,
            model=model,
            store=store,
            dataset=dataset,
            run=run,
            init=init,
            preset=preset,
            config=config,
            device=device,
            devices=devices,
            nodes=nodes,
            blind=blind,
            allow_missing=allow_missing,
            hide_test=validation,
        )
        if dry_run:
            estimate_training(request)
        else:
            training.train(request)
