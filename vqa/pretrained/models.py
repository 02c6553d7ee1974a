"""Loading `transformers` models: whole, and without running code from their folders."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError, some
from vqa.pretrained.hub import quietly


def any_shape() -> AbstractContextManager[Any]:
    """Attention kernels that need no plan for each shape, for models whose shapes are not ours."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def load(auto_class: str, folder: Path, option: str, **how: Any) -> Any:
    """`auto_class` is a name such as AutoTokenizer; `option` is how the user chose the folder."""
    import transformers

    try:
        with quietly():
            return getattr(transformers, auto_class).from_pretrained(
                folder, local_files_only=True, trust_remote_code=False, **how
            )
    except MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise VqaError(f"transformers cannot load {folder} ({cause}). Check {option}.") from error


def load_model(auto_class: str, folder: Path, option: str) -> Any:
    import torch

    model, found = load(
        auto_class,
        folder,
        option,
        use_safetensors=True,
        use_kernels=False,  # On a GPU, they are code that it downloads from the hub.
        output_loading_info=True,
        dtype=torch.float32,
    )
    missing = set(found["missing_keys"])
    # A classifier's checkpoint has no pooler, which is then left out and not made up.
    if pooler := {key for key in missing if key.startswith("pooler.")}:
        model.pooler = None
    if missing := missing - pooler:
        raise VqaError(
            f"{folder} lacks {len(missing)} of its model's weights ({some(sorted(missing), 3)}). "
            f"Give {option} a whole model."
        )
    return model.eval()
