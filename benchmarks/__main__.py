"""Measure each stage of vqa, and print the result beside that of a plain baseline.

The parts `network`, `dsr`, `scga` and `beam` need only torch and torchvision. The others need all
of vqa's dependencies and its pretrained weights.
"""

import argparse
import importlib
import platform

import torch

from benchmarks.timing import TABLE_HEADING
from vqa.common.console import working
from vqa.common.hardware import best_precision
from vqa.common.process import keep_freed_memory, usable_core_count

# Each part is a function of the same name, which takes a device and yields rows of results.
MODULE_BY_PART = {
    "network": "benchmarks.networks",
    "detector": "benchmarks.networks",
    "grids": "benchmarks.extraction",
    "siglip": "benchmarks.extraction",
    "sound": "benchmarks.sound",
    "sound_memory": "benchmarks.sound",
    "motion": "benchmarks.motion",
    "speech": "benchmarks.speech",
    "spans": "benchmarks.long_videos",
    "dsr": "benchmarks.models",
    "scga": "benchmarks.models",
    "beam": "benchmarks.models",
    "vlm": "benchmarks.vlm",
    "vlm_memory": "benchmarks.vlm",
    "feed": "benchmarks.feeding",
    "replies": "benchmarks.replies",
    "commands": "benchmarks.commands",
    "memory": "benchmarks.commands",
    "scale": "benchmarks.scale",
    "page": "benchmarks.page",
}
DEFAULT_PARTS = [part for part in MODULE_BY_PART if part not in ("scale", "page")]


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        default=DEFAULT_PARTS,
        help=f"Which to run, from {', '.join(MODULE_BY_PART)}. Default: all but scale and page.",
    )
    parser.add_argument(
        "--device",
        default="cuda" if torch.cuda.is_available() else "cpu",
        help="The torch device to measure. Default: a GPU if there is one.",
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part not in MODULE_BY_PART:
            parser.error(f"there is no part {part}. Choose from {', '.join(MODULE_BY_PART)}.")
    return arguments


def _describe_machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    precision = best_precision(device.type)
    cores = usable_core_count()
    return f"{name}, {cores} cores, torch {torch.__version__}, best precision {precision}"


def main() -> None:
    """Run the parts named on the command line, and print each row as soon as it is measured."""
    arguments = _parse_arguments()
    device = torch.device(arguments.device)
    keep_freed_memory()  # vqa's commands do this, so the baselines get the same advantage.
    print(_describe_machine(device))
    print(TABLE_HEADING, flush=True)
    for part in arguments.parts:
        torch.manual_seed(0)
        with working(f"Measuring {part}"):
            measure = getattr(importlib.import_module(MODULE_BY_PART[part]), part)
            for row in measure(device):
                print(row, flush=True)


if __name__ == "__main__":
    main()
