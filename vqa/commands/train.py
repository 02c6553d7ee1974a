"""`vqa train`"""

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
    PresetFlag,
    Requeue,
    RunPath,
    Seed,
    StorePath,
)
from vqa.commands.requeue import requeueing

if TYPE_CHECKING:
    from vqa.workflows.request import TrainingRequest


def request_of(
    assignments: list[str] | None, seed: int | None, features: str | None, **options: Any
) -> "TrainingRequest":
    from vqa.common.hardware import choose_device, keep_freed_memory
    from vqa.stores.features.kinds import listed
    from vqa.tasks.settings import parse_assignments
    from vqa.workflows.request import TrainingRequest

    if choose_device(options["device"]) == "cpu":
        keep_freed_memory()
    overrides = parse_assignments(assignments or ()) | (
        {} if seed is None else {"train.seed": seed}
    )
    options["preset"] = options["preset"] and options["preset"].value
    return TrainingRequest(overrides=overrides, features=listed(features), **options)


def train(
    model: Model,
    store: StorePath = DEFAULT_STORE,
    dataset: Dataset = None,
    features: FeatureSets = None,
    run: RunPath = None,
    init: Annotated[
        Path | None, Option(metavar="RUN", help="Start from this run's weights and settings.")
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
    requeue: Requeue = False,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Estimate time and memory from a few steps, and write no run."),
    ] = False,
) -> None:
    """Train a model from a store, then predict and score its test split.

    The same command again resumes an unfinished run.

    \b
    Examples:
      vqa train dsr
      vqa train dsr --preset best --features siglip
      vqa train scga --features i3d,vggish --init runs/scga
      vqa train dsr --devices 4 --set train.epochs=5 --run runs/short
      vqa train my_model.py --blind
    """
    options = dict(locals())
    del options["requeue"], options["dry_run"]
    with requeueing(requeue):
        from vqa.workflows import training
        from vqa.workflows.dry_run import estimate_training

        request = request_of(**options)
        if dry_run:
            estimate_training(request)
        else:
            training.train(request)
