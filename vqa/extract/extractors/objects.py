"""`--features objects`: each frame's best detections, from Faster R-CNN or DETR."""

import importlib.util
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.common.files import sha256
from vqa.extract.extractors.base import Download, Extractor, FeatureSpec, Network
from vqa.extract.extractors.frame_by_frame import FrameByFrame
from vqa.extract.extractors.revisions import at_recorded_revision
from vqa.extract.inputs import FrameRequest
from vqa.extract.networks import zoo
from vqa.extract.recipes import FrameRecipe, RecipeOptions, option_or, optional_key
from vqa.pretrained import hub
from vqa.stores.features.store import Recipe

if TYPE_CHECKING:
    import torch

DETR = "facebook/detr-resnet-50"


@dataclass(frozen=True, kw_only=True)
class ObjectRecipe(FrameRecipe):
    """The fields that both detectors have."""

    detector: str
    weights_sha256: str = ""
    frames: int = 15
    objects: int = 6  # kept in each frame
    size: int  # of a frame's shorter side
    min_score: float


@dataclass(frozen=True, kw_only=True)
class DetrRecipe(ObjectRecipe):
    detector: str = "detr"
    size: int = 480
    min_score: float = 0.05
    preprocessing: str = "RGB, shorter side at most `size`, ImageNet mean and std"


@dataclass(frozen=True, kw_only=True)
class FasterRcnnRecipe(ObjectRecipe):
    detector: str = "faster-rcnn"
    config_sha256: str = ""
    proposals: int
    preprocessing: str = "as detectron2's DefaultPredictor"
    regions: str | None = optional_key("distinct")

    @property
    def distinct_regions(self) -> bool:
        """Whether a region is kept only once. Store format 1 kept it once for each label."""
        return self.regions is not None


class ObjectExtractor(Extractor[ObjectRecipe]):
    name = "objects"
    kind = "objects"
    identifying_key = "detector"

    def parse_recipe(self, stored: Recipe) -> ObjectRecipe:
        """Turn the stored settings of a set of objects into the recipe of its detector."""
        if stored["detector"] == "faster-rcnn":
            return FasterRcnnRecipe.from_stored(stored)
        return DetrRecipe.from_stored(stored)

    def resolve(
        self, options: RecipeOptions, pinned: ObjectRecipe | None
    ) -> FeatureSpec[ObjectRecipe]:
        """Choose the object detector, find its weights, and build its recipe.

        `pinned` is the recipe that the feature set is already stored with, or None for a new set.
        It supplies the options that were left out. Its detector cannot be changed.
        """
        detector = options.detector
        if detector == "auto":
            detector, reason = _choose_detector(options, pinned)
            warn(f"Detector: {detector}, because {reason}.")
        if pinned and pinned.detector != detector:
            raise VqaError(
                f"The store has another recipe for objects: detector was {pinned.detector}, now "
                f"{detector}. Use the store's settings, or another --name."
            )
        if detector == "detr":
            return self._resolve_detr(options, pinned)
        return self._resolve_faster_rcnn(options, pinned)

    def resolve_for_run(
        self, options: RecipeOptions, recipe: ObjectRecipe
    ) -> FeatureSpec[ObjectRecipe]:
        """Find the weights of a run's detector, without announcing a choice of detector."""
        return self.resolve(replace(options, detector=recipe.detector), recipe)

    def input_request(self, recipe: ObjectRecipe) -> FrameRequest:
        return recipe.frame_request()

    def load_network(
        self, spec: FeatureSpec[ObjectRecipe], device: "torch.device", precision: str
    ) -> Network:
        """Load the recipe's detector, as a network that gives each frame's best objects."""
        from vqa.extract.networks.detections import Detector, SlottedDetector

        detector: Detector
        if isinstance(spec.recipe, FasterRcnnRecipe):
            from vqa.extract.networks.faster_rcnn import FasterRcnn

            detector = FasterRcnn(spec.recipe, spec.weights, device, precision)
        else:
            from vqa.extract.networks.detr import Detr

            detector = Detr(spec.recipe, spec.weights, device, precision)
        model = SlottedDetector(detector, slot_count=spec.recipe.objects)
        return FrameByFrame(model, self.kind)

    def downloads(self, options: RecipeOptions) -> list[Download]:
        """Return the chosen detector. For `auto` that is DETR, and Faster R-CNN if possible."""
        if options.detector == "faster-rcnn":
            return [Download("Faster R-CNN", zoo.default_weights)]
        downloads = [Download("DETR", lambda: _find_detr_weights(DETR))]
        if options.detector == "auto" and importlib.util.find_spec("detectron2"):
            downloads.append(Download("Faster R-CNN", zoo.default_weights, required=False))
        return downloads

    def _resolve_detr(
        self, options: RecipeOptions, pinned: ObjectRecipe | None
    ) -> FeatureSpec[ObjectRecipe]:
        """Find DETR's weights, and build its recipe.

        `pinned` is the recipe that the feature set is already stored with, or None for a new set.
        It supplies the options that were left out.
        """
        if options.detector_config or options.proposals:
            raise VqaError("--detector-config and --proposals are for --detector faster-rcnn only.")
        defaults = pinned or DetrRecipe()
        source = _choose_source(options.detector_weights, pinned, key="weights") or DETR
        source = at_recorded_revision(source, defaults.sources, defaults.weights_sha256)
        weights = _find_detr_weights(source)
        recipe = DetrRecipe(
            weights_sha256=sha256(weights),
            objects=option_or(options.objects, defaults.objects),
            size=option_or(options.object_size, defaults.size),
            min_score=option_or(options.min_score, defaults.min_score),
            sources={"weights": hub.pinned_source(source, option="--detector-weights")},
            **defaults.frame_settings(options.object_frames, options.folder_fps),
        )
        return FeatureSpec(extractor=self, recipe=recipe, weights=weights)

    def _resolve_faster_rcnn(
        self, options: RecipeOptions, pinned: ObjectRecipe | None
    ) -> FeatureSpec[ObjectRecipe]:
        """Find Faster R-CNN's config and weights, and build its recipe.

        For a new feature set, the config supplies the options that were left out.
        """
        config_name = (
            _choose_source(options.detector_config, pinned, key="config") or zoo.DEFAULT_CONFIG
        )
        config = zoo.read_config(config_name)
        source = _choose_source(options.detector_weights, pinned, key="weights")
        if source is None and Path(config.MODEL.WEIGHTS).is_file():
            source = hub.absolute_if_local(config.MODEL.WEIGHTS)
        weights = _find_faster_rcnn_weights(source, config_name)
        if isinstance(pinned, FasterRcnnRecipe):
            defaults = pinned
        else:
            defaults = FasterRcnnRecipe(
                size=config.INPUT.MIN_SIZE_TEST,
                proposals=config.MODEL.RPN.POST_NMS_TOPK_TEST,
                min_score=config.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            )
        recipe = FasterRcnnRecipe(
            weights_sha256=sha256(weights),
            config_sha256=zoo.config_digest(config),
            objects=option_or(options.objects, defaults.objects),
            size=option_or(options.object_size, defaults.size),
            proposals=option_or(options.proposals, defaults.proposals),
            min_score=option_or(options.min_score, defaults.min_score),
            regions=defaults.regions,
            sources={"config": config_name, "weights": source},
            **defaults.frame_settings(options.object_frames, options.folder_fps),
        )
        return FeatureSpec(extractor=self, recipe=recipe, weights=weights)


def _choose_detector(options: RecipeOptions, pinned: ObjectRecipe | None) -> tuple[str, str]:
    """Return the detector that `--detector auto` stands for, and the reason for choosing it."""
    if pinned:
        return pinned.detector, "the store was made with it"
    if options.detector_config or options.detector_weights:
        return "faster-rcnn", "its config or weights were given"
    try:
        zoo.default_weights()  # Raises if detectron2 is missing, or its weights cannot be had.
    except VqaError as error:
        # The error's message is the reason, without its advice to use DETR.
        return "detr", str(error).removesuffix(zoo.OR_USE_DETR)
    return "faster-rcnn", "detectron2 and its weights are available"


def _choose_source(option: Path | str | None, pinned: ObjectRecipe | None, key: str) -> str | None:
    """Return the file that an option names, or else the one that the stored recipe was made from.

    `key` says which of the recipe's files is meant: "weights" or "config".
    """
    if option:
        return hub.absolute_if_local(option)
    return pinned.sources.get(key) if pinned else None


def _find_detr_weights(source: str) -> Path:
    """Return the weights file for a local path or a hub name, downloading it if need be."""
    return hub.pretrained_file(source, "model.safetensors", option="--detector-weights")


def _find_faster_rcnn_weights(source: str | None, config_name: str) -> Path:
    """Return the file `source`. Without one, download the weights if the config is the default."""
    if source:
        return hub.require_file(Path(source), option="--detector-weights")
    if config_name.removesuffix(".yaml") != zoo.DEFAULT_CONFIG:
        raise VqaError(
            f"Give the weights that were trained for {config_name} with --detector-weights."
        )
    return zoo.default_weights()
