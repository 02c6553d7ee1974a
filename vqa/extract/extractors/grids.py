"""`--features grids`: each frame's spatial feature map, from a timm or `transformers` backbone.

A backbone that reads clips gives motion features, whose recipe is in `motion.py`.
"""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.common.console import working
from vqa.common.errors import VqaError
from vqa.common.files import sha256
from vqa.extract.extractors.base import Download, Extractor, FeatureSpec, Network
from vqa.extract.extractors.frame_by_frame import FrameByFrame, FrameModel
from vqa.extract.extractors.motion import MotionRecipe, resolve_video_model
from vqa.extract.extractors.revisions import at_recorded_revision
from vqa.extract.inputs import ClipRequest, FrameRequest
from vqa.extract.networks.support import require_image_encoder, video_config
from vqa.extract.recipes import FrameRecipe, RecipeOptions, option_or, optional_key
from vqa.pretrained import hub, timm_models
from vqa.pretrained.timm_models import RESNET50
from vqa.stores.features.store import Recipe

if TYPE_CHECKING:
    import torch

_PROCESSOR_FILE = "preprocessor_config.json"


@dataclass(frozen=True, kw_only=True)
class TimmRecipe(FrameRecipe):
    """Grids from ResNet-50, or from another of timm's models."""

    backbone: str = RESNET50
    weights_sha256: str = ""
    size: int = 224  # Frames are resized to a square with this side.
    cells: int | None = optional_key()  # Grids are pooled to this many rows and columns.
    preprocessing: str = "whole frame, antialiased bilinear, the backbone's mean and std"

    @property
    def is_resnet50(self) -> bool:
        return self.backbone == RESNET50


@dataclass(frozen=True, kw_only=True)
class HubRecipe(FrameRecipe):
    """Grids from a `transformers` model, such as SigLIP."""

    library: str = "transformers"
    backbone: str | None = None  # the `model_type` in its config
    weights_sha256: str = ""
    text_tower: bool = False  # The model can encode text too.
    size: int | None = None  # None is the model's own input size.
    cells: int = 4  # Its features are dense and hardly compress, so they are pooled by default.
    preprocessing: dict[str, Any] = field(default_factory=dict)  # its image processor's config
    # "whole frame" where vqa resizes frames, as the processor would crop them. Without the key the
    # processor does: either it keeps the whole frame, or the set is older than this key.
    framing: str | None = optional_key()


GridRecipe = TimmRecipe | HubRecipe | MotionRecipe


class GridExtractor(Extractor[GridRecipe]):
    name = "grids"
    kind = "grids"
    takes_backbone = True
    batches_clips = True
    identifying_key = "backbone"

    def parse_recipe(self, stored: Recipe) -> GridRecipe:
        """Turn the stored settings of a set of grids into the recipe of its kind of backbone."""
        if "clip_frames" in stored:
            return MotionRecipe.from_stored(stored)
        if "library" in stored:  # Only the recipes of `transformers` models have this key.
            return HubRecipe.from_stored(stored)
        return TimmRecipe.from_stored(stored)

    def resolve(self, options: RecipeOptions, pinned: GridRecipe | None) -> FeatureSpec[GridRecipe]:
        """Find the weights of the backbone that the options name, and build its recipe.

        `pinned` is the recipe that the feature set is already stored with, or None for a new set.
        It supplies the options that were left out.
        """
        backbone = options.backbones[0] if options.backbones else None
        if backbone is None and isinstance(pinned, HubRecipe | MotionRecipe):
            return self._resolve_hub_model(pinned.sources["weights"], options, pinned)
        if backbone is not None and _names_hub_model(backbone):
            return self._resolve_hub_model(backbone, options, pinned)
        return self._resolve_timm_model(backbone, options, pinned)

    def input_request(self, recipe: GridRecipe) -> FrameRequest | ClipRequest:
        """Ask for frames, or for a clip around each of their times if the backbone reads clips."""
        if isinstance(recipe, MotionRecipe):
            return recipe.clip_request(recipe.clip_frames, recipe.clip_fps, recipe.size)
        return recipe.frame_request()

    def load_network(
        self, spec: FeatureSpec[GridRecipe], device: "torch.device", precision: str
    ) -> Network:
        """Load the recipe's backbone, as a network that turns frames or clips into grids."""
        if isinstance(spec.recipe, MotionRecipe):
            from vqa.extract.networks.video_backbone import VideoBackbone

            return VideoBackbone(spec.recipe, spec.weights, device, precision)
        model: FrameModel
        if isinstance(spec.recipe, HubRecipe):
            from vqa.extract.networks.hub_backbone import HubBackbone

            model = HubBackbone(spec.recipe, spec.weights, device, precision)
        else:
            from vqa.extract.networks.timm_backbone import TimmBackbone

            model = TimmBackbone(spec.recipe, spec.weights, device, precision)
        return FrameByFrame(model, self.kind)

    def downloads(self, options: RecipeOptions) -> list[Download]:
        """Return a download for each backbone that the options name, or else for ResNet-50."""
        backbones = options.backbones or [RESNET50]
        return [Download(name, partial(self._download_backbone, name)) for name in backbones]

    def _download_backbone(self, name: str) -> Path:
        """Download a backbone, and also its tokenizer if it encodes text, which training needs."""
        spec = self.resolve(RecipeOptions(backbone=name), pinned=None)
        if isinstance(spec.recipe, HubRecipe | MotionRecipe) and spec.recipe.text_tower:
            return hub.pretrained_folder(spec.recipe.sources["weights"], option="--backbone")
        return spec.weights

    def _resolve_hub_model(
        self, name: str, options: RecipeOptions, pinned: GridRecipe | None
    ) -> FeatureSpec[GridRecipe]:
        """Find a `transformers` model by its hub name or folder, and build its recipe.

        `pinned` is the recipe that the feature set is already stored with, or None for a new set.
        It supplies the options that were left out.
        """
        source = hub.absolute_if_local(options.backbone_weights or name)
        if isinstance(pinned, HubRecipe | MotionRecipe):
            source = at_recorded_revision(source, pinned.sources, pinned.weights_sha256)
        # The config comes first, so that the weights of an unsupported model are not downloaded.
        config_file = hub.pretrained_file(source, "config.json", option="--backbone")
        config = hub.read_config(config_file, option="--backbone")
        if video_config(config):
            pinned_motion = pinned if isinstance(pinned, MotionRecipe) else None
            recipe, folder = resolve_video_model(source, config, options, pinned_motion)
            return FeatureSpec(extractor=self, recipe=recipe, weights=folder)
        require_image_encoder(source, config)
        return self._resolve_image_model(source, options, pinned)

    def _resolve_image_model(
        self, source: str, options: RecipeOptions, pinned: GridRecipe | None
    ) -> FeatureSpec[GridRecipe]:
        """Build the recipe of a `transformers` image encoder, which is downloaded if need be."""
        defaults = pinned if isinstance(pinned, HubRecipe) else HubRecipe()
        source = hub.pinned_source(source, option="--backbone", needs=_PROCESSOR_FILE)
        folder = hub.pretrained_folder(source, option="--backbone", needs=_PROCESSOR_FILE)
        config = hub.read_config(folder / "config.json", option="--backbone")
        processor = hub.read_config(folder / _PROCESSOR_FILE, option="--backbone")
        size = options.grid_size or defaults.size
        framing = defaults.framing if pinned else _choose_framing(source, folder, size)
        recipe = HubRecipe(
            backbone=config.get("model_type"),
            weights_sha256=hub.weights_hash(folder),
            text_tower="text_config" in config,
            size=size,
            cells=options.grid_cells or defaults.cells,
            framing=framing,
            preprocessing={key: processor[key] for key in processor if not key.startswith("_")},
            sources={"weights": source},
            **defaults.frame_settings(options.grid_frames, options.folder_fps),
        )
        return FeatureSpec(extractor=self, recipe=recipe, weights=folder)

    def _resolve_timm_model(
        self, name: str | None, options: RecipeOptions, pinned: GridRecipe | None
    ) -> FeatureSpec[GridRecipe]:
        """Find the weights of a timm model, and build its recipe.

        `pinned` is the recipe that the feature set is already stored with, or None for a new set.
        It supplies the options that were left out.
        """
        defaults = pinned if isinstance(pinned, TimmRecipe) else TimmRecipe()
        backbone = _full_timm_name(option_or(name, defaults.backbone))
        if options.backbone_weights:
            source = hub.absolute_if_local(options.backbone_weights)
        elif backbone == defaults.backbone and "weights" in defaults.sources:
            source = defaults.sources["weights"]
        else:
            source = f"timm/{backbone}"
        source = at_recorded_revision(source, defaults.sources, defaults.weights_sha256)
        weights = hub.pretrained_file(source, "model.safetensors", option="--backbone-weights")
        recipe = TimmRecipe(
            backbone=backbone,
            weights_sha256=sha256(weights),
            size=options.grid_size or defaults.size,
            cells=options.grid_cells or defaults.cells,
            sources={"weights": hub.pinned_source(source, option="--backbone-weights")},
            **defaults.frame_settings(options.grid_frames, options.folder_fps),
        )
        return FeatureSpec(extractor=self, recipe=recipe, weights=weights)


def _choose_framing(name: str, folder: Path, size: int | None) -> str | None:
    """Return "whole frame" if the model's image processor would crop frames, and otherwise None.

    With "whole frame" in its recipe, vqa resizes the frames itself, so that nothing is cut off.
    """
    with working(f"Checking the image processor of {name}"):
        from vqa.extract.networks.image_processors import ImageProcessor

        return None if ImageProcessor(name, folder, size).keeps_whole_frame() else "whole frame"


def _names_hub_model(backbone: str) -> bool:
    """Return whether a `--backbone` is a `transformers` model's hub name or folder, not timm's."""
    if backbone.startswith("timm/"):
        return False
    return "/" in backbone or Path(backbone, "config.json").is_file()


def _full_timm_name(name: str) -> str:
    """Return a timm model's name with the tag of its weights, as in resnet50.a1_in1k."""
    full_name = timm_models.full_name(name)
    if full_name is None:
        raise VqaError(
            f"timm has no model {name}. Give --backbone a name from timm.list_models(), "
            "a hub name such as google/siglip-base-patch16-224, or a folder."
        )
    return full_name
