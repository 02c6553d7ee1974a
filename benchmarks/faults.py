"""Kills commands and flips bits in their inputs at random: `python -m benchmarks.faults`.

After a kill, running the same command again must give the result of an uninterrupted run. After a
flipped bit, each command must give its usual result or stop with an error message. Otherwise this
program exits with 1.

Each trial gets a verdict: "same" for the usual result, "named" for an error message, or a
description that starts with "FAULT".
"""

import argparse
import math
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import chdir

from tests.faults import COMMANDS_THAT_READ, COMMANDS_TO_KILL, Trials, write_media_inputs


def _print_tally(title: str, verdicts: Iterable[str]) -> int:
    """Print how often each verdict occurred, and return the number of faults."""
    counts = Counter(verdicts)
    for verdict, count in counts.most_common():
        print(f"{title:<24}{count:>5} {verdict}", flush=True)
    return sum(count for verdict, count in counts.items() if verdict.startswith("FAULT"))


def main() -> None:
    """Run the trials in a temporary folder, and exit with 1 if any of them found a fault."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--kills", type=int, default=320)
    parser.add_argument("--flips", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    kills_per_command = math.ceil(options.kills / len(COMMANDS_TO_KILL))
    flips_per_folder = math.ceil(options.flips / len(COMMANDS_THAT_READ))
    fault_count = 0
    with tempfile.TemporaryDirectory() as working_folder, chdir(working_folder):
        trials = Trials(options.seed)
        write_media_inputs()
        for name in COMMANDS_TO_KILL:
            fault_count += _print_tally(f"Kills of {name}", trials.kills(name, kills_per_command))
        for folder in COMMANDS_THAT_READ:
            verdicts = [trials.flip(folder) for _ in range(flips_per_folder)]
            fault_count += _print_tally(f"Flips in {folder}/", verdicts)
    sys.exit(1 if fault_count else 0)


if __name__ == "__main__":
    main()
