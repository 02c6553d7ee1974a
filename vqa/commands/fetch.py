"""The `vqa fetch` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vqa.commands.flags import Backbone, Detector, DetectorFlag, Parser


def fetch(
    detector: DetectorFlag = Detector.auto,
    backbone: Backbone = None,
    audio_encoder: Annotated[
        str | None, Option(help="Hub name of the model that encodes sound, if not the default.")
    ] = None,
    transcriber: Annotated[
        str | None, Option(help="Hub name of the Whisper model for speech, if not the default.")
    ] = None,
    parser: Parser = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="A training setting that names a pretrained model to download. May be repeated.",
        ),
    ] = None,
    runs: Annotated[
        list[Path] | None,
        Option(
            "--run",
            metavar="RUN",
            help="Download only this run's models, at the revisions that it recorded. May be "
            "repeated.",
        ),
    ] = None,
) -> None:
    """Download the pretrained models, for nodes without a network.

    This fetches the image backbone, the object detector, the models for sound and speech, the text
    models of every preset, and the spaCy parser. Jobs find them if they have the same HF_HOME and
    VQA_CACHE. With --detector auto, Faster R-CNN is tried as well as DETR, and DETR alone is
    enough. A hub name may have a revision, as in NAME@REVISION.

    \b
    Examples, on a login node:
      HF_HOME=/shared/hf VQA_CACHE=/shared/vqa vqa fetch
      vqa fetch --backbone google/siglip-base-patch16-224 --set language_model=google/flan-t5-base
      vqa fetch --run runs/dsr
    """
    from vqa.common.errors import VqaError
    from vqa.extract.recipes import RecipeOptions
    from vqa.tasks.settings import parse_assignments
    from vqa.workflows import fetching

    if runs and (backbone or audio_encoder or transcriber or parser or assignments):
        raise VqaError("--run fetches only that run's models. Name others in a second command.")
    if runs:
        fetching.fetch_for_runs(runs)
    else:
        overrides = parse_assignments(assignments or ())
        options = RecipeOptions(
            detector=detector.value,
            backbone=backbone,
            audio_encoder=audio_encoder,
            transcriber=transcriber,
        )
        fetching.fetch(options, parser, overrides)
