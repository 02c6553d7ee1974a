"""Command-line options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from vqa.hardware import DEVICES

SOME_VIDEOS_FAILED = 3


def _known_model(name: str) -> str:
    from vqa.tasks import table

    if not table.is_known(name):
        raise BadParameter(table.unknown(name))
    return name


def _known_device(name: str | None) -> str | None:
    if name is not None and name.lower() not in DEVICES:
        raise BadParameter(f"it is one of {', '.join(DEVICES)}.")
    return name


class Preset(StrEnum):
    paper = "paper"
    small = "small"
    best = "best"


class Detector(StrEnum):
    auto = "auto"
    faster_rcnn = "faster-rcnn"
    detr = "detr"


class Precision(StrEnum):
    auto = "auto"
    fp32 = "fp32"
    bf16 = "bf16"


class Format(StrEnum):
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


def recipe_option(text: str, default: float | None = None) -> Any:
    """Its value is None unless given, so that a store's own recipe can fill it in."""
    return Option(help=f"Recipe. {text}{f' Default: {default}.' if default else ''}")


DEFAULT_STORE = Path("features.zarr")
StorePath = Annotated[Path, Option(envvar="VQA_STORE", help="The zarr store.")]
Videos = Annotated[
    Path | None, Option(metavar="DIR", help="Videos, and any annotations among them.")
]
Annotations = Annotated[
    list[str] | None, Option(metavar="[SPLIT=]PATH", help="A file or folder. Repeat it for more.")
]
Columns = Annotated[
    list[str] | None, Option(metavar="ROLE=NAME", help="Map a column, as in question=Frage.")
]
DetectorFlag = Annotated[
    Detector, Option(envvar="VQA_DETECTOR", case_sensitive=False, help="Finds the objects.")
]
Backbone = Annotated[
    list[str] | None, recipe_option("A timm or hub model, or a folder, in place of ResNet-50.")
]
Parser = Annotated[str | None, Option(help="A spaCy model's name or folder, or none.")]
Workers = Annotated[int | None, Option(min=1, help="Default: one a GPU, or one a core.")]
Model = Annotated[
    str, Argument(callback=_known_model, help="dsr, scga, an installed model, or FILE.py.")
]
ModelFile = Annotated[
    Path | None, Option("--model", metavar="FILE.py", help="The run's model, if it is your own.")
]
FeatureSets = Annotated[
    str | None, Option(metavar="NAME[,NAME]", help="A feature set, or several to join along time.")
]
DeviceFlag = Annotated[
    str | None,
    Option(
        metavar="auto|cpu|cuda", envvar="VQA_DEVICE", callback=_known_device, help="Default: auto."
    ),
]
Nodes = Annotated[int, Option(min=1, help="Nodes, under srun or torchrun.")]
Requeue = Annotated[
    bool, Option("--requeue", help="On SLURM's USR1, save and go back into the queue.")
]
MovedWeights = Annotated[Path | None, Option(help="The run's backbone or detector, if moved.")]
MovedConfig = Annotated[Path | None, Option(help="The run's detector config, if moved.")]
MovedParser = Annotated[str | None, Option(help="The run's spaCy model, if moved.")]
Spans = Annotated[
    bool | None,
    Option(
        "--spans/--no-spans", help="Use start and end times. Default: a sheet's, and not TVQA's."
    ),
]
Unlabelled = Annotated[
    list[str] | None,
    Option(metavar="TEXT", help="An answer that only hides a label, such as NA. Repeat it."),
]
VideoNames = Annotated[
    str | None,
    Option(metavar="[FROM=]TO", help="From a sheet's names to the files': 'video{}', '{:05}'."),
]
ByValidation = Annotated[
    bool, Option("--validation", help="Rank by validation score, and hide the test scores.")
]
Dataset = Annotated[str | None, Option(help="Needed if the store has several that fit.")]
RunPath = Annotated[Path | None, Option(help="The run's folder. Default: runs/MODEL")]
PresetFlag = Annotated[Preset | None, Option(help="Default: paper on a GPU, small on a CPU.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="See docs/settings.md.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. Repeat it for more.")
]
Seed = Annotated[int | None, Option(help="Default: 0.")]
Devices = Annotated[int, Option(min=1, help="GPUs, or CPU processes, on each node.")]
Blind = Annotated[bool, Option("--blind", help="Train without video, as a control.")]
AllowMissing = Annotated[
    bool, Option("--allow-missing", help="Go on without missing videos; in a test they are wrong.")
]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]
FormatFlag = Annotated[
    Format | None, Option("--format", case_sensitive=False, help="For a document.")
]
