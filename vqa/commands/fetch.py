"""`vqa fetch`"""

from typing import Annotated

from typer import Option

from vqa.commands.flags import (
    Backbone,
    Detector,
    DetectorFlag,
    Parser,
)


def fetch(
    detector: DetectorFlag = Detector.auto,
    backbone: Backbone = None,
    parser: Parser = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting that names another model."),
    ] = None,
) -> None:
    """Download all weights, for nodes without a network.

    \b
    Examples, on a login node:
      HF_HOME=/shared/hf VQA_CACHE=/shared/vqa vqa fetch
      vqa fetch --backbone google/siglip-base-patch16-224 --set language_model=google/flan-t5-base
    """
    from vqa.tasks.settings import parse_assignments
    from vqa.workflows.fetching import fetch

    fetch(detector.value, backbone or [], parser, parse_assignments(assignments or ()))
