"""What an extraction would cost, from a few of its videos. Nothing is written to the store."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from vqa.common.console import duration, say, size
from vqa.common.errors import VideoError
from vqa.common.hardware import choose_device
from vqa.datasets.records import Span
from vqa.extract.recipes import Resolved
from vqa.stores.features.store import write_features

SAMPLES = 3
FILES_PER_ARRAY = 3  # a folder, its metadata and its chunk


def estimate(
    specs: Mapping[str, Resolved],
    precision: str,
    device: str | None,
    deadline: float,
    todo: list[tuple[Path, Span | None]],
    total: int,
) -> None:
    say(f"Would extract {len(todo):,} of {total:,} videos ({', '.join(specs)}).")
    if not todo:
        return
    import torch

    from vqa.extract.networks.loaded import Networks

    gpus = torch.cuda.device_count() if choose_device(device) == "cuda" else 0
    networks = Networks(specs, precision, torch.device("cuda" if gpus else "cpu"))
    seconds, stored = list[float](), 0
    with tempfile.TemporaryDirectory() as scratch:
        for path, span in todo[:: max(1, len(todo) // 20)]:
            began = time.monotonic()
            try:
                values = networks(networks.decode(path, span, deadline))
            except VideoError:
                continue
            for feature, value in values.items():
                folder = Path(scratch, f"{feature}{len(seconds)}")
                write_features(folder, value, {})
                stored += sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
            seconds.append(time.monotonic() - began)
            if len(seconds) == SAMPLES:
                break
    arrays = sum(1 + ("library" in spec.recipe) for spec in specs.values())
    files = len(todo) * arrays * FILES_PER_ARRAY
    if not seconds:
        say(f"About {files:,} files. No sampled video decoded, so size and time are unknown.")
        return
    warm = seconds[1:] or seconds
    total_seconds = sum(warm) / len(warm) * len(todo) / max(1, gpus)
    say(
        f"About {size(stored / len(seconds) * len(todo))} in {files:,} files, and "
        f"{duration(total_seconds)} on this machine (from {len(seconds)} sampled videos)."
    )
