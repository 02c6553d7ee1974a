"""Naming, building and loading timm's image models, for extraction and for training.

timm takes seconds to import, so each function imports it only when it has to.
"""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.common.errors import VqaError

if TYPE_CHECKING:
    from torch import Tensor

RESNET50 = "resnet50.a1_in1k"  # The default, which vqa builds without timm.


def full_name(name: str) -> str | None:
    """Return a model's name with the tag of its weights, or None if timm has no such model."""
    name = name.removeprefix("timm/")
    if name in ("resnet50", RESNET50):
        return RESNET50
    import timm

    if not timm.is_model(name):
        return None
    if "." in name:
        return name
    default_tag = timm.get_pretrained_cfg_value(name, "tag")
    return f"{name}.{default_tag}" if default_tag else name


def build(name: str, size: int, name_option: str, size_option: str) -> Any:
    """Build an untrained model without its classifier, for images of `size` px.

    The two options are the flags or settings that chose the name and the size, for the error.
    """
    import timm

    try:
        has_fixed_size = timm.get_pretrained_cfg_value(name, "fixed_input_size")
        size_argument = {"img_size": size} if has_fixed_size else {}
        return timm.create_model(name, num_classes=0, **size_argument)
    except (RuntimeError, TypeError, AssertionError) as error:
        raise VqaError(
            f"timm cannot build {name} at {size} px ({error}). Give {name_option} a name from "
            f"timm.list_models(), and {size_option} a size that it takes."
        ) from error


def load_weights(model: Any, weights: Mapping[str, "Tensor"], path: Path, name: str) -> None:
    """Load all of a model's weights, or refuse. `path` and `name` are for the errors."""
    from vqa.pretrained.weights import load_all_weights  # It imports torch.

    # This function of timm's resamples the position embeddings to the image size.
    adapt_checkpoint = getattr(inspect.getmodule(model), "checkpoint_filter_fn", None)
    if adapt_checkpoint:
        try:
            weights = adapt_checkpoint(weights, model)
        except (KeyError, RuntimeError, AssertionError, ValueError) as error:
            raise VqaError(
                f"{path} does not fit {name} ({type(error).__name__}: {error}). Give the weights "
                "that were trained for it."
            ) from error
    load_all_weights(model, weights, path, name)


def parameters_by_stage(model: Any) -> list[list["Tensor"]]:
    """Group a model's parameters from its input on: the stem, and then each stage.

    In a plain transformer, each block is a stage.
    """
    from timm.models import group_parameters

    stages = group_parameters(model, model.group_matcher(coarse=True), return_values=True)
    return list(stages.values())
