"""Print each figure beside its baseline. `network`, `dsr`, `scga` and `beam` need only torch and
torchvision; the other parts need vqa's dependencies and its pretrained weights.
"""

import argparse
import importlib
import platform

import torch

from vqa.common.hardware import best_precision, cores, keep_freed_memory

PARTS = {
    "network": "networks",
    "detector": "networks",
    "grids": "extraction",
    "siglip": "extraction",
    "spans": "long_videos",
    "dsr": "models",
    "scga": "models",
    "beam": "models",
    "feed": "feeding",
    "commands": "commands",
    "memory": "commands",
}
ON_REQUEST = {"scale": "scale"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = PARTS | ON_REQUEST
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(known)}; default: all but scale")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"there is no part {unknown.pop()}")
    device = torch.device(arguments.device)
    keep_freed_memory()  # For the baselines too.
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    print(
        f"{name}, {cores()} cores, torch {torch.__version__}, best precision "
        f"{best_precision(device.type)}"
    )
    print(f"{'work':<46}{'ours':>9}{'baseline':>10} {'unit':<13}{'ratio':>6}")
    for part in arguments.parts or PARTS:
        torch.manual_seed(0)
        for row in getattr(importlib.import_module(f"benchmarks.{known[part]}"), part)(device):
            print(row, flush=True)


if __name__ == "__main__":
    main()
