"""Command-line options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from vqa.common.hardware import DEVICES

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
    if default:
        text += f" Default: {default}."
    return Option(help=f"{text} The feature set remembers this.")


DEFAULT_STORE = Path("features.zarr")
StorePath = Annotated[
    Path,
    Option(
        envvar="VQA_STORE", help="The folder that holds the extracted features and the questions."
    ),
]
Videos = Annotated[
    Path | None,
    Option(metavar="DIR", help="A folder of videos. Question files in it are read too."),
]
Annotations = Annotated[
    list[str] | None,
    Option(
        metavar="[SPLIT=]PATH", help="A file or folder of questions or dialogues. May be repeated."
    ),
]
Columns = Annotated[
    list[str] | None,
    Option(metavar="ROLE=NAME", help="Say which column holds what, as in question=Frage."),
]
DetectorFlag = Annotated[
    Detector,
    Option(envvar="VQA_DETECTOR", case_sensitive=False, help="The object detector to use."),
]
Backbone = Annotated[
    list[str] | None,
    recipe_option("The image model: a timm name, a hub name or a folder. Default: ResNet-50."),
]
Parser = Annotated[
    str | None, Option(help="The spaCy model that parses questions: a name, a folder, or none.")
]
Workers = Annotated[
    int | None,
    Option(min=1, help="Number of extraction processes. Default: one for each GPU or core."),
]
Model = Annotated[
    str, Argument(callback=_known_model, help="dsr, scga, an installed model, or FILE.py.")
]
ModelFile = Annotated[
    Path | None, Option("--model", metavar="FILE.py", help="The run's model, if it is your own.")
]
FeatureSets = Annotated[
    str | None,
    Option(
        metavar="NAME[,NAME]", help="The feature set to read. Several are joined frame by frame."
    ),
]
DeviceFlag = Annotated[
    str | None,
    Option(
        metavar="auto|cpu|cuda",
        envvar="VQA_DEVICE",
        callback=_known_device,
        help="The kind of device to run on. Default: auto.",
    ),
]
Nodes = Annotated[int, Option(min=1, help="Number of nodes, when launched by srun or torchrun.")]
Requeue = Annotated[
    bool, Option("--requeue", help="When SLURM sends USR1, save and put the job back in the queue.")
]
MovedWeights = Annotated[
    Path | None, Option(help="Where the run's backbone or detector weights are, if they moved.")
]
MovedConfig = Annotated[
    Path | None, Option(help="Where the run's detector config is, if it moved.")
]
MovedParser = Annotated[str | None, Option(help="Where the run's spaCy model is, if it moved.")]
Spans = Annotated[
    bool | None,
    Option(
        "--spans/--no-spans",
        help="Show the model only each question's start to end. Default: on, except for TVQA.",
    ),
]
Unlabelled = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT",
        help="Treat this answer as missing, such as NA in a hidden test set. May be repeated.",
    ),
]
VideoNames = Annotated[
    str | None,
    Option(
        metavar="[FROM=]TO",
        help="A pattern that turns the questions' video ids into file names, such as 'video{}'.",
    ),
]
ByValidation = Annotated[
    bool, Option("--validation", help="Rank by validation score, and hide the test scores.")
]
Dataset = Annotated[str | None, Option(help="The data set to use, if the store has several.")]
RunPath = Annotated[Path | None, Option(help="The run's folder. Default: runs/MODEL")]
PresetFlag = Annotated[
    Preset | None,
    Option(help="The settings to start from. Default: paper on a GPU, small on a CPU."),
]
Config = Annotated[
    Path | None, Option(metavar="FILE.toml", help="A file of settings. `vqa settings` lists them.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated."),
]
Seed = Annotated[int | None, Option(help="The random seed. Default: 0.")]
Devices = Annotated[int, Option(min=1, help="Number of GPUs, or of CPU processes, on each node.")]
Blind = Annotated[bool, Option("--blind", help="Train without video, as a control.")]
AllowMissing = Annotated[
    bool,
    Option(
        "--allow-missing", help="Go on if videos are missing. Their test questions count as wrong."
    ),
]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
FormatFlag = Annotated[
    Format | None, Option("--format", case_sensitive=False, help="Print the tables in this format.")
]
