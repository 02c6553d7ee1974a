"""detectron2's configs and the default detector's weights, without importing its model zoo."""

import http.client
import importlib.util
import os
import shutil
import urllib.request
from pathlib import Path
from typing import Any

from vqa.common.console import silenced
from vqa.common.errors import VqaError
from vqa.common.files import replacing
from vqa.pretrained.hub import cache_folder, require_network

DEFAULT_CONFIG = "COCO-Detection/faster_rcnn_R_50_C4_3x"
DEFAULT_WEIGHTS = f"{DEFAULT_CONFIG}/137849393/model_final_f97cb7.pkl"
ZOO_URL = "https://dl.fbaipublicfiles.com/detectron2"


def _package() -> Path:
    spec = importlib.util.find_spec("detectron2")
    if spec is None or spec.origin is None:
        raise VqaError(
            "detectron2 is not installed. Install it from conda-forge, or use --detector detr."
        )
    return Path(spec.origin).parent


def read_config(name: str) -> Any:
    """A YAML file, or the name of a config in the model zoo."""
    in_zoo = _package() / "model_zoo" / "configs" / f"{name.removesuffix('.yaml')}.yaml"
    path = Path(name) if Path(name).is_file() else in_zoo
    if not path.is_file():
        raise VqaError(f"{name} is neither a file nor in the model zoo. Check --detector-config.")
    from detectron2.config import get_cfg

    config = get_cfg()
    try:
        # detectron2's own loader evaluates Python in a file that asks for it.
        with silenced("iopath"):  # It logs a traceback about its own telemetry.
            loaded = config.load_yaml_with_base(str(path), allow_unsafe=False)
        config.merge_from_other_cfg(type(config)(loaded))
    except Exception as error:
        raise VqaError(f"{path} is not a detectron2 YAML config ({error}). Mend it.") from error
    heads = config.MODEL.ROI_HEADS.NAME
    if config.MODEL.META_ARCHITECTURE != "GeneralizedRCNN" or heads not in (
        "Res5ROIHeads",
        "StandardROIHeads",
    ):
        raise VqaError(f"{name} is not a Faster R-CNN. Give a C4, DC5 or FPN config.")
    return config


def default_weights() -> Path:
    """The default config's weights, downloaded once."""
    _package()
    path = cache_folder() / "detectron2" / DEFAULT_WEIGHTS
    if path.is_file():
        return path
    url = f"{os.environ.get('VQA_DETECTRON2_URL', ZOO_URL).rstrip('/')}/{DEFAULT_WEIGHTS}"
    try:
        require_network()
        with urllib.request.urlopen(url, timeout=15) as reply, replacing(path) as scratch:
            with scratch.open("wb") as file:
                shutil.copyfileobj(reply, file)
            if reply.length or not scratch.stat().st_size:
                raise OSError("the download was cut short")
    except (OSError, http.client.HTTPException) as error:
        raise VqaError(
            f"Faster R-CNN's weights could not be downloaded ({error}). Run `vqa fetch` where "
            "there is a network, or give --detector-weights, or use --detector detr."
        ) from error
    return path
