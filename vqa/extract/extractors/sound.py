"""`--features sound`: timestamped vectors from a `transformers` audio encoder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.common.errors import VqaError
from vqa.extract.extractors.base import Download, Extractor, FeatureSpec, Network
from vqa.extract.extractors.revisions import at_recorded_revision
from vqa.extract.inputs import AudioRequest
from vqa.extract.recipes import BaseRecipe, RecipeOptions
from vqa.pretrained import folders, hub
from vqa.stores.features.store import Recipe

if TYPE_CHECKING:
    import torch

DEFAULT_ENCODER = "openai/whisper-base"
OPTION = "--audio-encoder"
_PREPROCESSOR = "feature extractor"


@dataclass(frozen=True, kw_only=True)
class SoundRecipe(BaseRecipe):
    """The encoder's last hidden states, averaged over equal steps of time."""

    encoder: str | None = None  # the `model_type` in its config
    weights_sha256: str = ""
    preprocessing: dict[str, Any] = field(default_factory=dict)  # its feature extractor's config
    channels: str = "averaged"
    step_seconds: float = 0.1
    # Sound is encoded this many seconds at a time, unless the model has a length of its own.
    window_seconds: int = 10

    @property
    def sample_rate(self) -> int:
        return int(self.preprocessing["sampling_rate"])


class SoundExtractor(Extractor[SoundRecipe]):
    name = "sound"
    kind = "sound"

    def parse_recipe(self, stored: Recipe) -> SoundRecipe:
        return SoundRecipe.from_stored(stored)

    def resolve(
        self, options: RecipeOptions, pinned: SoundRecipe | None
    ) -> FeatureSpec[SoundRecipe]:
        """Find the encoder that the options or the set's `pinned` recipe name, or the default."""
        defaults = pinned or SoundRecipe()
        name = options.audio_encoder or defaults.sources.get("weights", DEFAULT_ENCODER)
        source = hub.absolute_if_local(name)
        source = at_recorded_revision(source, defaults.sources, defaults.weights_sha256)
        source = hub.pinned_source(source, OPTION, needs=_PREPROCESSOR)
        folder = hub.pretrained_folder(source, OPTION, needs=_PREPROCESSOR)
        settings = folders.feature_extractor_settings(folder)
        if "sampling_rate" not in settings:
            raise unsupported_encoder(source, "it does not read sound")
        recipe = SoundRecipe(
            encoder=hub.read_config(folder / "config.json", OPTION).get("model_type"),
            weights_sha256=hub.weights_hash(folder),
            preprocessing=_without_tables(settings),
            step_seconds=defaults.step_seconds,
            window_seconds=defaults.window_seconds,
            sources={"weights": source},
        )
        return FeatureSpec(extractor=self, recipe=recipe, weights=folder)

    def resolve_for_run(
        self, options: RecipeOptions, recipe: SoundRecipe
    ) -> FeatureSpec[SoundRecipe]:
        """Find the run's encoder, in the folder of `--weights` if it has moved there."""
        return self.resolve(RecipeOptions(audio_encoder=options.backbone_weights), recipe)

    def input_request(self, recipe: SoundRecipe) -> AudioRequest:
        return AudioRequest(recipe.sample_rate)

    def load_network(
        self, spec: FeatureSpec[SoundRecipe], device: "torch.device", precision: str
    ) -> Network:
        from vqa.extract.networks.audio_encoder import AudioEncoder

        return AudioEncoder(spec.recipe, spec.weights, device, precision)

    def downloads(self, options: RecipeOptions) -> list[Download]:
        """Return the encoder. Most jobs use no sound, so the default one is not required."""

        def fetch() -> Path:
            return self.resolve(options, pinned=None).weights

        name = str(options.audio_encoder or DEFAULT_ENCODER)
        return [Download(name, fetch, required=bool(options.audio_encoder))]


def unsupported_encoder(name: str, reason: str) -> VqaError:
    """Return the error for a model that cannot give timed vectors of sound."""
    return VqaError(
        f"The audio encoder {name} is not supported: {reason}. Give {OPTION} a model such as "
        f"{DEFAULT_ENCODER} or facebook/wav2vec2-base-960h."
    )


def _without_tables(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out private keys, and Whisper's mel filters, which follow from its other settings."""
    return {key: settings[key] for key in settings if not key.startswith(("_", "mel_filters"))}
