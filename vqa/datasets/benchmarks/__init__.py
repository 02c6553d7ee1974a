"""A file a benchmark: its reader, split rule, submission layout and published figures."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vqa.datasets.benchmark import Benchmark
from vqa.datasets.benchmarks import activitynet, agqa, avsd, msvd, nextqa, tgif, tvqa

# In order: the first to recognise a file reads it.
LAYOUTS = (avsd, tgif, agqa, msvd, tvqa, nextqa, activitynet)
BENCHMARKS = {name: one for layout in LAYOUTS for name, one in layout.BENCHMARKS.items()}
_PLAIN = {"questions": Benchmark(), "dialogues": Benchmark("dialogues", avsd.submission)}


def is_companion(path: Path) -> bool:
    """Whether a reader takes this file along with another, so that it is no data set itself."""
    patterns = (getattr(layout, "COMPANIONS", "") for layout in LAYOUTS)
    return any(re.fullmatch(pattern, path.name.lower()) for pattern in patterns)


def benchmark(name: str | None, records: str) -> Benchmark:
    known = BENCHMARKS.get(name or "")
    return known if known and known.records == records else _PLAIN[records]


def layout_of(dataset: str, attributes: Mapping[str, Any]) -> str | None:
    """The benchmark whose reader made a stored split. Format 1 kept only the data set's name."""
    return attributes.get("benchmark", dataset if attributes.get("official") else None)
