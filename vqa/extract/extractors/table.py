"""The table of feature extractors. To add one, write its file and add a row here."""

from typing import Any

from vqa.common.errors import VqaError
from vqa.extract.extractors.base import Extractor
from vqa.extract.extractors.frames import FrameExtractor
from vqa.extract.extractors.grids import GridExtractor
from vqa.extract.extractors.objects import ObjectExtractor
from vqa.extract.extractors.sound import SoundExtractor
from vqa.extract.extractors.speech import SpeechExtractor
from vqa.stores.features.store import Recipe

EXTRACTORS: list[Extractor[Any]] = [
    GridExtractor(),
    ObjectExtractor(),
    FrameExtractor(),
    SoundExtractor(),
    SpeechExtractor(),
]
DEFAULT_FEATURES = ("grids", "objects")  # extracted when `--features` and `--name` are left out
DEFAULT_FOR_NEW_SET = "grids"  # the extractor of a new set that has a `--name` and no `--features`


def extractors_by_name() -> dict[str, Extractor[Any]]:
    return {extractor.name: extractor for extractor in EXTRACTORS}


def extractor_for_recipe(set_name: str, stored: Recipe) -> Extractor[Any]:
    """Return the extractor that wrote a stored recipe. `set_name` is for the error message."""
    for extractor in EXTRACTORS:
        if extractor.recognises(stored):
            return extractor
    raise VqaError(
        f"{set_name} was made by an extractor that this vqa does not have "
        f"({stored.get('extractor', 'unnamed')}). Use the version of vqa that made it."
    )
