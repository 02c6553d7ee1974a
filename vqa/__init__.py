"""Video question answering from checked features.

The names in `__all__` are the whole public API (see docs/api.md). Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vqa.common.errors import VqaError
    from vqa.media.frames import read_frames
    from vqa.pipeline import extract_features, import_features, open_store, predict, train_model
    from vqa.tasks.custom.model import Model
    from vqa.train.dataset import QuestionDataset
    from vqa.workflows.asking import load_run

__version__ = "0.1.0"
__all__ = [
    "Model",
    "QuestionDataset",
    "VqaError",
    "extract_features",
    "import_features",
    "load_run",
    "open_store",
    "predict",
    "read_frames",
    "train_model",
]

# Imported on first use, so that `vqa --help` and the decoder process never load torch.
_HOMES = {
    "Model": "tasks.custom.model",
    "import_features": "pipeline",
    "predict": "pipeline",
    "QuestionDataset": "train.dataset",
    "VqaError": "common.errors",
    "extract_features": "pipeline",
    "load_run": "workflows.asking",
    "open_store": "pipeline",
    "read_frames": "media.frames",
    "train_model": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vqa' has no attribute {name!r}")
    return getattr(import_module(f"vqa.{_HOMES[name]}"), name)
