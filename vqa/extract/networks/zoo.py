"""detectron2's configs and the default detector's weights, without importing its model zoo."""

import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING

from vqa.common.console import silence_logger, working
from vqa.common.errors import VqaError
from vqa.common.files import atomic_write, json_digest
from vqa.pretrained.hub import cache_folder, require_network

if TYPE_CHECKING:
    from detectron2.config import CfgNode

DEFAULT_CONFIG = "COCO-Detection/faster_rcnn_R_50_C4_3x"
DEFAULT_WEIGHTS = f"{DEFAULT_CONFIG}/137849393/model_final_f97cb7.pkl"
ZOO_URL = "https://dl.fbaipublicfiles.com/detectron2"
OR_USE_DETR = ", or use --detector detr."
_FASTER_RCNN_HEADS = ("Res5ROIHeads", "StandardROIHeads")


def _require_detectron2() -> Path:
    """Return the folder of the detectron2 package, or raise an error if it is not installed."""
    package = importlib.util.find_spec("detectron2")
    if package is None or package.origin is None:
        raise VqaError(f"detectron2 is not installed. Install it from conda-forge{OR_USE_DETR}")
    return Path(package.origin).parent


def read_config(name: str) -> "CfgNode":
    """Read a Faster R-CNN's config from a YAML file, or by its name in detectron2's model zoo."""
    zoo_configs = _require_detectron2() / "model_zoo" / "configs"
    path = Path(name)
    if not path.is_file():
        path = zoo_configs / f"{name.removesuffix('.yaml')}.yaml"
    if not path.is_file():
        raise VqaError(f"{name} is neither a file nor in the model zoo. Check --detector-config.")
    from detectron2.config import CfgNode, get_cfg

    config = get_cfg()
    try:
        # detectron2's usual loader, `merge_from_file`, runs Python code that a file holds.
        with silence_logger("iopath"):  # It logs a traceback about its own telemetry.
            overrides = config.load_yaml_with_base(str(path), allow_unsafe=False)
        config.merge_from_other_cfg(CfgNode(overrides))
    except Exception as error:
        raise VqaError(f"{path} is not a detectron2 YAML config ({error}). Mend it.") from error
    is_rcnn = config.MODEL.META_ARCHITECTURE == "GeneralizedRCNN"
    if not is_rcnn or config.MODEL.ROI_HEADS.NAME not in _FASTER_RCNN_HEADS:
        raise VqaError(f"{name} is not a Faster R-CNN. Give a C4, DC5 or FPN config.")
    return config


def config_digest(config: "CfgNode") -> str:
    """Return a hash of the settings that decide the detections, without paths or the device."""
    model = config.MODEL.clone()
    model.WEIGHTS = ""
    model.DEVICE = ""
    return json_digest([model, config.INPUT.FORMAT, config.INPUT.MAX_SIZE_TEST])


def default_weights() -> Path:
    """Return the default config's weights in vqa's cache, downloading them if need be."""
    _require_detectron2()
    path = cache_folder() / "detectron2" / DEFAULT_WEIGHTS
    if path.is_file():
        return path
    base_url = os.environ.get("VQA_DETECTRON2_URL", ZOO_URL).rstrip("/")
    try:
        require_network()
        with working("Downloading Faster R-CNN's weights"):
            _download(f"{base_url}/{DEFAULT_WEIGHTS}", path)
    except OSError as error:
        raise VqaError(
            f"Faster R-CNN's weights could not be downloaded ({type(error).__name__}: "
            f"{error!s:.200}). Run `vqa fetch` where there is a network, or give "
            f"--detector-weights{OR_USE_DETR}"
        ) from error
    return path


def _download(url: str, path: Path) -> None:
    """Download a file, which appears at `path` whole or not at all. Failures raise `OSError`."""
    import pooch

    # `pooch.retrieve` would make the file readable by its owner alone, and caches are shared.
    download = pooch.HTTPDownloader(chunk_size=2**20, timeout=15)
    with atomic_write(path) as scratch:
        download(url, output_file=str(scratch), pooch=None)
        if scratch.stat().st_size == 0:
            raise OSError("the server sent an empty file")
