"""Loading `transformers` models with all of their weights, and without running their own code."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from vqa.common.console import working
from vqa.common.errors import VqaError, list_first_few
from vqa.pretrained.folders import weight_files
from vqa.pretrained.hub import silence_transformers, summarise_error


def without_cudnn_attention() -> AbstractContextManager[Any]:
    """Return a context in which attention uses any kernel except cuDNN's.

    cuDNN builds a plan for each new input shape, which is slow when the shapes keep changing.
    """
    from torch.nn.attention import SDPBackend, sdpa_kernel

    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def from_local_folder(auto_class: str, folder: Path, option: str, **arguments: Any) -> Any:
    """Call `from_pretrained` of a `transformers` class, such as "AutoTokenizer", on a local folder.

    `option` is the flag or setting that chose the folder, which an error message names.
    """
    with working(f"Loading {folder}"):
        import transformers

        try:
            with silence_transformers():
                return getattr(transformers, auto_class).from_pretrained(
                    folder, local_files_only=True, trust_remote_code=False, **arguments
                )
        except MemoryError:
            raise
        except Exception as error:
            cause = summarise_error(error, 300)
            raise VqaError(
                f"transformers cannot load {folder} ({cause}). Check {option}."
            ) from error


def load_model(auto_class: str, folder: Path, option: str, dtype: Any = "float32") -> Any:
    """Load a model in eval mode, and refuse it if any of its weights is missing.

    `transformers` itself would fill the missing weights with random values. `auto_class` names its
    class, such as "AutoModel". `option` is the flag or setting that chose the model, which error
    messages name.
    """
    model, loading_info = from_local_folder(
        auto_class,
        folder,
        option,
        use_safetensors=all(path.suffix == ".safetensors" for path in weight_files(folder)),
        weights_only=True,  # A .bin file is a pickle, of which only tensors are read.
        use_kernels=False,  # On a GPU, kernels are code that is downloaded from the hub.
        output_loading_info=True,
        dtype=dtype,
    )
    # wav2vec2 and its kin use this vector only to mask their input in training.
    missing_keys = set(loading_info["missing_keys"]) - {"masked_spec_embed"}
    # A classifier's checkpoint has no pooler, so the model is used without one.
    pooler_keys = {key for key in missing_keys if key.startswith("pooler.")}
    if pooler_keys:
        model.pooler = None
        missing_keys -= pooler_keys
    if missing_keys:
        raise VqaError(
            f"{folder} lacks {len(missing_keys)} of its model's weights "
            f"({list_first_few(sorted(missing_keys), limit=3)}). Give {option} a complete model."
        )
    return model.eval()
