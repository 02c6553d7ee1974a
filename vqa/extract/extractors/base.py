"""What a feature extractor declares. Importing an extractor must not load torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from vqa.common.errors import VideoError
from vqa.common.files import sha256
from vqa.extract.inputs import InputRequest
from vqa.extract.recipes import BaseRecipe, RecipeOptions
from vqa.stores.features.kinds import Features, Kind
from vqa.stores.features.store import Recipe

if TYPE_CHECKING:
    import torch

RecipeT = TypeVar("RecipeT", bound=BaseRecipe)

# A loaded network. It takes the inputs of several clips, of the type that its extractor requests,
# and returns the features of each clip with their timestamps. There may be more or fewer time steps
# than there were input frames.
Network = Callable[[Sequence[Any]], Sequence[Features]]


class Download(NamedTuple):
    """A pretrained model that `vqa fetch` puts in its cache."""

    name: str
    fetch: Callable[[], object]  # returns where the files are
    required: bool = True  # If not, `vqa fetch` succeeds without it.


class Extractor(ABC, Generic[RecipeT]):
    """One way of computing features from a video. Instances hold no state, and are pickled."""

    name: str  # the value of `--features`, and the default name of the feature set
    kind: Kind  # of the features that it returns
    takes_backbone: bool = False  # Each of its sets gets one of the values of `--backbone`.
    batches_clips: bool = False  # On a GPU, its network is faster with several clips at once.
    # A stored recipe names its extractor under the key "extractor". Those of grids and objects do
    # not, and cannot change, so they are recognised by having this key.
    identifying_key: str | None = None

    @abstractmethod
    def parse_recipe(self, stored: Recipe) -> RecipeT:
        """Return the typed form of a recipe from a store or a run."""

    @abstractmethod
    def resolve(self, options: RecipeOptions, pinned: RecipeT | None) -> "FeatureSpec[RecipeT]":
        """Build a recipe from the options, and find its weights, downloading them if need be.

        `pinned` is the recipe that the feature set already has, and fills in missing options.
        """

    @abstractmethod
    def input_request(self, recipe: RecipeT) -> InputRequest:
        """Return what must be decoded from each video for this recipe."""

    @abstractmethod
    def load_network(
        self, spec: "FeatureSpec[RecipeT]", device: "torch.device", precision: str
    ) -> Network:
        """Load the network, once in each process. `precision` is fp32, bf16 or fp16."""

    def downloads(self, options: RecipeOptions) -> list[Download]:
        """Return the models that `vqa fetch` must download for this extractor."""
        return []

    def companion_file(self, spec: "FeatureSpec[RecipeT]", video: Path) -> Path | None:
        """Return a further file that the video's features are made from, such as its subtitles.

        Its hash is stored with the features, so adding, editing or removing it makes them stale.
        This is called for every video of a command, so it should not list a folder each time.
        """
        return None

    def resolve_for_run(self, options: RecipeOptions, recipe: RecipeT) -> "FeatureSpec[RecipeT]":
        """Find the weights of a run's recipe. The options only say where its files have moved."""
        return self.resolve(options, recipe)

    def fetch_for_run(self, recipe: RecipeT) -> Path:
        """Download the weights of a run's recipe, and return where they are."""
        return self.resolve_for_run(RecipeOptions(), recipe).weights

    def recognises(self, stored: Recipe) -> bool:
        """Return whether this extractor wrote the stored recipe."""
        if "extractor" in stored:
            return bool(stored["extractor"] == self.name)
        # Recipes of grids and objects name no extractor, but each has a key of its own.
        return self.identifying_key in stored


@dataclass(frozen=True)
class FeatureSpec(Generic[RecipeT]):
    """All that a worker needs to compute one feature set."""

    extractor: Extractor[RecipeT]
    recipe: RecipeT
    weights: Path = Path()  # a file or a model's folder; left out by an extractor without weights

    def input_request(self) -> InputRequest:
        return self.extractor.input_request(self.recipe)

    def companion_hash(self, video: Path) -> str | None:
        """Return the SHA-256 of the video's companion file, or None if it has none."""
        file = self.extractor.companion_file(self, video)
        if file is None:
            return None
        try:
            return sha256(file)
        except OSError as error:
            raise VideoError(f"{file} cannot be read ({error.strerror}).") from None

    def stored_recipe(self) -> Recipe:
        """Return the recipe as the plain dict that stores and runs hold."""
        stored = self.recipe.to_stored()
        # Unless a key of its own shows which extractor wrote the recipe, it must be named.
        if self.extractor.identifying_key is None:
            stored["extractor"] = self.extractor.name
        return stored


FeatureSpecs = dict[str, FeatureSpec[Any]]  # by the name of the feature set
