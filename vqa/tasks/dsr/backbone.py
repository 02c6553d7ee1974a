"""The backbone of a DSR run on frames: finding its pretrained weights, and building it.

A run saves all of its backbone's weights, so only a new run needs the pretrained file.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel
from torch import Tensor, nn

from vqa.common.errors import VqaError
from vqa.common.files import sha256
from vqa.model.backbones.pixels import IMAGENET_MEAN, IMAGENET_STD, Normalise
from vqa.model.backbones.resnet import ResNet50
from vqa.model.backbones.timm_features import TimmFeatureMap
from vqa.model.backbones.trainable import FrameProfile, TrainableBackbone
from vqa.model.dsr.config import DsrConfig
from vqa.pretrained import hub, timm_models
from vqa.pretrained.weights import load_all_weights, read_weights
from vqa.stores import tensor_files
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.dsr.bert_files import name_without_folder
from vqa.tasks.dsr.spec import BACKBONE_OPTION, backbone_name, backbone_source
from vqa.tasks.trains_backbone import BACKBONE_FILE, BACKBONE_PREFIX


class BackboneInfo(BaseModel):
    """Identifies the pretrained weights from which a run's backbone started."""

    name: str  # timm's, with the tag of its weights
    source: str  # NAME@COMMIT, or the name of a local file without its folder
    sha256: str

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        return cls.model_validate(folder.read(folder.path / BACKBONE_FILE))

    def description(self) -> str:
        return f"{self.source} (weights {self.sha256[:8]})"


class InitialWeights(NamedTuple):
    info: BackboneInfo
    tensors: Mapping[str, Tensor]
    path: Path  # of the file that they were read from


def find_initial_weights(config: DsrConfig, parent: RunFolder | None) -> InitialWeights:
    """Read a new run's pretrained weights, or those of a `parent` that named the same backbone."""
    if parent and _trained_backbone(parent) and _names_same_backbone(parent, config):
        return _weights_of_parent(parent)
    source = hub.pinned_source(backbone_source(config), BACKBONE_OPTION)
    path = hub.pretrained_file(source, "model.safetensors", BACKBONE_OPTION)
    info = BackboneInfo(
        name=backbone_name(config), source=name_without_folder(source), sha256=sha256(path)
    )
    return InitialWeights(info, read_weights(path), path)


def _trained_backbone(run: RunFolder) -> bool:
    return BACKBONE_FILE in run.manifest().files


def _names_same_backbone(parent: RunFolder, config: DsrConfig) -> bool:
    parent_config = DsrConfig(**parent.manifest().settings["model"])
    same_name = parent_config.backbone == config.backbone
    return same_name and parent_config.backbone_weights == config.backbone_weights


def _weights_of_parent(parent: RunFolder) -> InitialWeights:
    """Read the parent's trained backbone, under the names that a pretrained file would have."""
    saved, _ = tensor_files.read(parent.weights_file, "Copy it again, or leave --init out.")
    prefix = f"{BACKBONE_PREFIX}network."
    tensors = {
        name.removeprefix(prefix).removeprefix("model."): tensor  # as in `TimmFeatureMap.model`
        for name, tensor in saved.items()
        if name.startswith(prefix)
    }
    return InitialWeights(BackboneInfo.read(parent), tensors, parent.weights_file)


def is_source_of_features(info: BackboneInfo, run: RunFolder) -> bool:
    """Whether the run started from this backbone, or read nothing but grids extracted with it."""
    if _trained_backbone(run):
        other = BackboneInfo.read(run)
        return (other.name, other.sha256) == (info.name, info.sha256)
    manifest = run.manifest()
    recipes = [
        manifest.recipes[name] for name, kind in manifest.features.items() if kind != "speech"
    ]
    backbones = [(recipe.get("backbone"), recipe.get("weights_sha256")) for recipe in recipes]
    return backbones == [(info.name, info.sha256)]


def build_backbone(
    name: str, config: DsrConfig, weights: InitialWeights | None
) -> TrainableBackbone:
    """Build the named backbone. Without `weights`, the caller must load those of a run."""
    network: nn.Module
    if name == timm_models.RESNET50:
        network = ResNet50()
        if weights:
            load_all_weights(network, weights.tensors, weights.path, "ResNet-50")
        stages = network.parameters_by_stage()
        normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD)
    else:
        model = timm_models.build(
            name, config.backbone_size, "model.backbone", "model.backbone_size"
        )
        if weights:
            timm_models.load_weights(model, weights.tensors, weights.path, name)
        network = TimmFeatureMap(model)
        stages = timm_models.parameters_by_stage(model)
        normalise = Normalise(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return TrainableBackbone(
        network,
        stages,
        frozen_stages=len(stages) if config.frozen_stages == "all" else config.frozen_stages,
        normalise=normalise,
        max_cells=config.backbone_cells,
    )


def profile_backbone(backbone: TrainableBackbone, config: DsrConfig) -> FrameProfile:
    """Measure one frame's grid and activations. Refuse a model that gives no feature map."""
    try:
        return backbone.profile(config.backbone_size)
    except (RuntimeError, AssertionError, AttributeError, ValueError) as error:
        raise VqaError(
            f"{config.backbone} gives no grid of features for an image of {config.backbone_size} "
            f"px ({hub.summarise_error(error, 200)}). Change model.backbone_size or model.backbone."
        ) from error
