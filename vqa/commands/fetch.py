"""The `vqa fetch` command."""

from typing import Annotated

from typer import Option

from vqa.commands.flags import Backbone, Detector, DetectorFlag, Parser


def fetch(
    detector: DetectorFlag = Detector.auto,
    backbone: Backbone = None,
    parser: Parser = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="A training setting that names a pretrained model to download. May be repeated.",
        ),
    ] = None,
) -> None:
    """Download the pretrained models, for nodes without a network.

    This fetches the image backbone, the object detector, the text models of every preset, and the
    spaCy parser. Jobs find them if they have the same HF_HOME and VQA_CACHE. With --detector auto,
    Faster R-CNN is tried as well as DETR, and DETR alone is enough.

    \b
    Examples, on a login node:
      HF_HOME=/shared/hf VQA_CACHE=/shared/vqa vqa fetch
      vqa fetch --backbone google/siglip-base-patch16-224 --set language_model=google/flan-t5-base
    """
    from vqa.tasks.settings import parse_assignments
    from vqa.workflows import fetching

    fetching.fetch(detector.value, backbone or [], parser, parse_assignments(assignments or ()))
