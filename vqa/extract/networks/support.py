"""Refusing a backbone that cannot give grids. This imports no torch, so it takes no time."""

from typing import Any

from vqa.common.errors import VqaError

_IMAGE_KEYS = {"vision_config", "image_size", "num_channels", "patch_size", "hidden_sizes"}
_VIDEO_KEYS = {"num_frames", "tubelet_size", "frames_per_clip"}


def unsupported_backbone(name: str, reason: str) -> VqaError:
    """Return the error for a backbone that cannot give feature grids, with advice on others."""
    return VqaError(
        f"The backbone {name} is not supported: {reason}. Give --backbone an image encoder with a "
        "spatial feature map, such as google/siglip-base-patch16-224 or facebook/dinov2-small."
    )


def video_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a `transformers` config that describes clips, which may be empty."""
    vision_config = config.get("vision_config") or config
    return vision_config if _VIDEO_KEYS & vision_config.keys() else {}


def require_known_video_model(name: str, config: dict[str, Any], known_types: list[str]) -> None:
    """Refuse a video model of another family, as the order of its tokens is not known."""
    if config.get("model_type") not in known_types:
        raise VqaError(
            f"The backbone {name} is not supported: it is a {config.get('model_type')} model. For "
            f"motion, give --backbone a model of one of the types {', '.join(known_types)}."
        )


def require_image_encoder(name: str, config: dict[str, Any]) -> None:
    """Refuse a `transformers` model whose config shows that it does not encode single images."""
    if video_config(config):
        raise unsupported_backbone(name, "it reads clips, and not one image")
    if config.get("is_encoder_decoder") or not _IMAGE_KEYS & config.keys():
        raise unsupported_backbone(name, f"a {config.get('model_type')} model is no image encoder")
