"""The benchmarks, with one module each for their reader, submission layout and published figures.

Each module defines:

- `recognise(file)`, which returns the file's sources, or an empty list if it is not in this layout;
- `BENCHMARKS`, which maps the name of each of its data sets to a `Benchmark`;
- optionally `COMPANIONS`, a regex for the names of files that are read along with another file.
"""

import re
from pathlib import Path

from vqa.datasets.benchmark import Benchmark
from vqa.datasets.benchmarks import activitynet, agqa, avsd, msvd, nextqa, tgif, tvqa

# The order matters: the first module that recognises a file reads it.
READERS = (avsd, tgif, agqa, msvd, tvqa, nextqa, activitynet)
BENCHMARKS = {name: entry for reader in READERS for name, entry in reader.BENCHMARKS.items()}
_DEFAULT_BY_RECORD_TYPE = {
    "questions": Benchmark(),
    "dialogues": Benchmark(records="dialogues", submission=avsd.submission),
}


def is_companion(path: Path) -> bool:
    """Return whether a benchmark reads this file along with another, so it is not a data set."""
    patterns = [reader.COMPANIONS for reader in READERS if hasattr(reader, "COMPANIONS")]
    return any(re.fullmatch(pattern, path.name.lower()) for pattern in patterns)


def find_benchmark(name: str | None, records: str) -> Benchmark:
    """Return the benchmark of this name, if its records are of this type.

    `records` is "questions" or "dialogues". Any other data set gets a default for that type,
    which has no published figures.
    """
    entry = BENCHMARKS.get(name or "")
    if entry and entry.records == records:
        return entry
    return _DEFAULT_BY_RECORD_TYPE[records]
