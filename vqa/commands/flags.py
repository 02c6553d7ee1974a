"""Command-line options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from vqa.common.console import working
from vqa.common.hardware import DEVICES

SOME_VIDEOS_FAILED = 3  # An exit code.
DEFAULT_STORE = Path("features.zarr")
PRESETS_HELP = (
    "`paper` follows the model's paper, `small` suits a CPU or few videos, and `best` builds on "
    "pretrained models. Default: small on a CPU; on a GPU, paper, or best for vlm."
)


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


def _validate_model(name: str) -> str:
    """Return the MODEL argument unchanged, or raise a usage error if there is no such model."""
    with working("Loading libraries"):
        from vqa.tasks import table

    if not table.is_known(name):
        raise BadParameter(table.unknown_model_message(name))
    return name


def _validate_device(name: str | None) -> str | None:
    """Return the value of --device unchanged, or raise a usage error if it is unknown."""
    if name is not None and name.lower() not in DEVICES:
        raise BadParameter(f"it must be one of {', '.join(DEVICES)}.")
    return name


def recipe_option(help_text: str, default: float | None = None) -> Any:
    """Declare an option that changes how features are computed, and that the store records.

    `default` only appears in the help. The option's value is None when it is left out, so that an
    existing feature set can supply the value that it was extracted with.
    """
    if default:
        help_text += f" Default: {default}."
    return Option(help=f"{help_text} Later extractions into the same feature set reuse the value.")


# Where the data is.

StorePath = Annotated[
    Path,
    Option(
        envvar="VQA_STORE",
        help="The store: the folder that holds the extracted features and the questions.",
    ),
]
Videos = Annotated[
    Path | None,
    Option(metavar="DIR", help="A folder of videos. Question files in the folder are read too."),
]
Dataset = Annotated[
    str | None,
    Option(metavar="NAME", help="The name of the data set to use, if the store holds several."),
]
FeatureSets = Annotated[
    str | None,
    Option(
        metavar="NAME[,NAME]",
        help="Which of the store's feature sets the model reads. Several are concatenated frame by "
        "frame. `vqa store info` lists them.",
    ),
]

# How to read files of questions.

Annotations = Annotated[
    list[str] | None,
    Option(
        metavar="[SPLIT=]PATH",
        help="A file or folder of questions or dialogues. To name its split, write test=PATH, for "
        "example. May be repeated.",
    ),
]
Columns = Annotated[
    list[str] | None,
    Option(
        metavar="ROLE=NAME",
        help="Name a column of the question file that is not recognised: question=Frage reads the "
        "questions from the column Frage. May be repeated.",
    ),
]
Spans = Annotated[
    bool | None,
    Option(
        "--spans/--no-spans",
        help="If a question has start and end times, show the model only that part of the video. "
        "Default: on, except for TVQA.",
    ),
]
Unlabelled = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT",
        help="Treat this answer as missing, such as NA in a hidden test set. May be repeated.",
    ),
]
SkipBadRows = Annotated[
    bool,
    Option(
        "--skip-bad-rows",
        help="Leave out the rows that cannot be read, instead of stopping. The report counts them.",
    ),
]
Replace = Annotated[
    bool,
    Option(
        "--replace",
        help="Replace stored features or records that came from another file of the same name.",
    ),
]
VideoNames = Annotated[
    str | None,
    Option(
        metavar="[FROM=]TO",
        help="A pattern that turns the questions' video ids into file names. 'video{}' turns 7 "
        "into video7, and 'v_{}={}' turns v_7 into 7.",
    ),
]

# How to extract features.

DetectorFlag = Annotated[
    Detector,
    Option(
        envvar="VQA_DETECTOR",
        case_sensitive=False,
        help="The object detector, for models that read objects. `auto` uses Faster R-CNN if it is "
        "available, and DETR otherwise.",
    ),
]
Backbone = Annotated[
    list[str] | None,
    recipe_option(
        "The pretrained model that computes the frames' features: a timm name, a Hugging Face "
        "name or a folder. A video model reads a short clip around each frame. Default: ResNet-50."
    ),
]
Parser = Annotated[
    str | None,
    Option(
        help="The spaCy model that parses the questions' grammar for dsr: a name, a folder, or "
        "`none` to skip parsing."
    ),
]
Workers = Annotated[
    int | None,
    Option(min=1, help="Number of extraction processes. Default: one for each GPU or core."),
]

# What to train.

Model = Annotated[
    str,
    Argument(
        callback=_validate_model,
        help="dsr (answers questions), scga (answers in a dialogue), vlm (a vision-language "
        "model), the name of an installed model, or a FILE.py that defines your own.",
    ),
]
RunPath = Annotated[
    Path | None,
    Option(help="The folder to write weights, predictions and scores to. Default: runs/MODEL."),
]
PresetFlag = Annotated[Preset | None, Option(help=f"The settings to start from. {PRESETS_HELP}")]
Config = Annotated[
    Path | None,
    Option(
        metavar="FILE.toml",
        help="A file of settings that override the preset's. `vqa settings MODEL` prints one.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change one setting. `vqa settings MODEL` lists the keys. May be repeated.",
    ),
]
Seed = Annotated[int | None, Option(help="The random seed. Default: 0.")]
Blind = Annotated[
    bool,
    Option("--blind", help="Train without the videos, to measure what the text alone can score."),
]
AllowMissing = Annotated[
    bool,
    Option(
        "--allow-missing",
        help="Go on even if some videos have no features. Their test questions count as wrong.",
    ),
]

# Files that a trained model needs from outside its run folder.

MovedTextModel = Annotated[
    str | None,
    Option(
        metavar="FOLDER",
        help="Where the run's question encoder or language model is now, if it was a local folder "
        "that has moved.",
    ),
]
ModelFile = Annotated[
    Path | None,
    Option(
        "--model",
        metavar="FILE.py",
        help="The file that defines the model, if the run was trained with a model of your own.",
    ),
]
MovedWeights = Annotated[
    Path | None,
    Option(help="The image model's or detector's weights, if the file has moved since training."),
]
MovedConfig = Annotated[
    Path | None, Option(help="The detector's config, if the file has moved since training.")
]
MovedParser = Annotated[
    str | None, Option(help="The spaCy model, if its folder has moved since training.")
]

# Hardware and clusters.

DeviceFlag = Annotated[
    str | None,
    Option(
        metavar="auto|cpu|cuda",
        envvar="VQA_DEVICE",
        callback=_validate_device,
        help="Where to compute. The default, auto, uses a GPU if there is one.",
    ),
]
Devices = Annotated[
    int, Option(min=1, help="Number of GPUs to use on each machine, or of processes on a CPU.")
]
Nodes = Annotated[
    int, Option(min=1, help="Number of machines to use. More than one needs srun or torchrun.")
]
Requeue = Annotated[
    bool,
    Option(
        "--requeue",
        help="In a SLURM job, save the work and put the job back in the queue on the signal USR1. "
        "Have sbatch send that signal shortly before the time limit.",
    ),
]

# What to print.

ByValidation = Annotated[
    bool, Option("--validation", help="Rank by validation score, and hide the test scores.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, for scripts to read.")]
FormatFlag = Annotated[
    Format | None, Option("--format", case_sensitive=False, help="Print the tables in this format.")
]
