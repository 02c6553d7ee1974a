"""Video question answering: extract features from videos, train models and report their scores.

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

__version__ = "0.3.0"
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

_MODULE_BY_NAME = {
    "Model": "vqa.tasks.custom.model",
    "QuestionDataset": "vqa.train.dataset",
    "VqaError": "vqa.common.errors",
    "extract_features": "vqa.pipeline",
    "import_features": "vqa.pipeline",
    "load_run": "vqa.workflows.asking",
    "open_store": "vqa.pipeline",
    "predict": "vqa.pipeline",
    "read_frames": "vqa.media.frames",
    "train_model": "vqa.pipeline",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `import vqa` does not load torch."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'vqa' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
