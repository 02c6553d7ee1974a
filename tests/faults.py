"""Kills and flipped bits: `python -m tests.faults`.

After a kill, the same command must end with the result of an unbroken one. After a flipped bit,
each command must give its usual result or stop with a message. It exits with 1 otherwise.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import vqa
from tests import helpers
from vqa.stores.features.kinds import content_hash

# Each command is forked from a process that has done the imports, which take most of its time.
_FORKS = multiprocessing.get_context("forkserver")
_IMPORTS = [
    "vqa.cli",
    "vqa.workflows.prediction",
    "vqa.extract.job",
    "torch._dynamo",
    "h5py",
    "zarr",
]
KILLS_IN_A_ROW = 3


def _command(arguments: Sequence[str]) -> None:
    from vqa.cli import main

    os.setsid()
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.argv = ["vqa", *arguments]
    main()


def run(arguments: Sequence[str], seconds: float = 600) -> tuple[int | None, str]:
    """The exit code, or None if it was killed after `seconds`; and what it printed."""
    Path("log").write_text("")
    process = _FORKS.Process(target=_command, args=(arguments,))
    process.start()
    process.join(seconds)
    if (code := process.exitcode) is None:
        process.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
    return code, Path("log").read_text(errors="replace")


def _files(*patterns: str) -> object:
    found = (path for pattern in patterns for path in sorted(Path().glob(pattern)))
    return {str(p): hashlib.sha256(p.read_bytes()).hexdigest() for p in found if p.is_file()}


def _stored() -> object:
    store = vqa.open_store("out")
    arrays = {
        (s, v): content_hash(store.read(v, s)) for s in store.features() for v in store.videos(s)
    }
    return arrays, {
        (d, s): list(store.records(d, s)) for d, own in store.datasets().items() for s in own
    }


def _scored() -> object:
    return _files("out/examples/*"), json.loads(Path("out/results.json").read_text())["splits"]


def _trained() -> object:
    from safetensors.numpy import load_file

    return {k: v.tobytes() for k, v in load_file("out/weights.safetensors").items()}, _scored()


@dataclass(frozen=True)
class Work:
    """Each writes `out`."""

    line: str
    result: Callable[[], object]

    @property
    def arguments(self) -> list[str]:
        return self.line.split()


_TINY = helpers.TINY["dsr"] | {"epochs": 2, "bert": "bert", "checkpoint_minutes": 0}
TRAIN = f"train dsr --store store --preset small --device cpu {' '.join(helpers.flags(_TINY))}"
WORKS = {
    "extract": Work(
        f"extract --videos videos --annotations files/open.csv --store out --parser none "
        f"--workers 1 --device cpu {' '.join(helpers.SMALL_GRIDS)}",
        _stored,
    ),
    "import": Work("store import arrays --name motion --store out", _stored),
    "export": Work("store export out --store store", lambda: _files("out/**/*")),
    "train": Work(f"{TRAIN} --run out", _trained),
    "predict": Work(
        "predict run --store store --out out --device cpu --set eval_batch_size=2", _scored
    ),
    "report": Work(
        "report run --json --html out", lambda: (_files("out"), Path("log").read_text())
    ),
}
KILLED = ("extract", "import", "export", "train", "predict")
READERS = {"store": ("export", "train", "predict"), "run": ("predict", "report")}


class Trials:
    """In the working folder, which must be empty."""

    def __init__(self, seed: int) -> None:
        _FORKS.set_forkserver_preload(_IMPORTS)
        self.chance, self.clean = random.Random(seed), dict[str, tuple[object, float]]()
        videos = helpers.toy_videos(16, 8)
        helpers.write_toy_features(Path("store"), videos)
        helpers.write_toy_annotations(Path("files"), videos)
        helpers.write_tokenizer(Path("bert"))
        Path("arrays").mkdir()
        for index, (name, (_, colours)) in enumerate(videos.items()):
            helpers.painted(f"videos/{name}.mp4", *colours)
            np.save(f"arrays/{name}.npy", np.random.default_rng(index).random((3 + index, 8)))
        for line in ("extract --annotations files/open.csv --store store", f"{TRAIN} --run run"):
            self._must_succeed(line.split())

    @staticmethod
    def _must_succeed(arguments: Sequence[str]) -> None:
        code, said = run(arguments)
        if code != 0:
            raise RuntimeError(said)

    @staticmethod
    def _clear() -> None:
        shutil.rmtree("out") if Path("out").is_dir() else Path("out").unlink(missing_ok=True)

    def _unbroken(self, name: str) -> tuple[object, float]:
        """Its result, and how long it takes."""
        if name not in self.clean:
            self._clear()
            began = time.monotonic()
            self._must_succeed(WORKS[name].arguments)
            seconds = time.monotonic() - began
            self.clean[name] = WORKS[name].result(), seconds
        return self.clean[name]

    def kills(self, name: str, count: int) -> Iterator[str]:
        """A verdict for each kill. Several in a row also hit a job that is resuming."""
        work, (expected, seconds) = WORKS[name], self._unbroken(name)
        while count:
            self._clear()
            killed, code, said = 0, None, ""
            while code is None and killed < min(count, KILLS_IN_A_ROW):
                code, said = run(work.arguments, seconds * self.chance.uniform(0.1, 1))
                killed += code is None
            if code is None:
                code, said = run(work.arguments)
            exported = name == "export" and "exists" in said  # The kill came after its last step.
            verdict = "same"
            if code and not exported:
                verdict = f"FAULT, it did not recover: {said[-400:]}"
            elif work.result() != expected:
                verdict = "FAULT, another result"
            elif left := [*Path().glob(".*.partial"), *Path("out").rglob(".*.partial")]:
                verdict = f"FAULT, it left {left[0]}"
            yield from [verdict] * max(killed, verdict != "same")
            count -= killed

    def _verdict(self, name: str) -> str:
        self._clear()
        code, said = run(WORKS[name].arguments)
        if "Traceback" in said or (code and "Error: " not in said):
            return f"FAULT, {name} crashed: {said[-400:]}"
        if code:
            return "named"
        return "same" if WORKS[name].result() == self.clean[name][0] else f"FAULT, {name} differs"

    def flip(self, folder: str) -> str:
        """One bit of one file, which is then put back."""
        for name in READERS[folder]:
            self._unbroken(name)
        files = [p for p in sorted(Path(folder).rglob("*")) if p.is_file() and p.stat().st_size]
        whole = (path := self.chance.choice(files)).read_bytes()
        damaged, bit = bytearray(whole), self.chance.randrange(8 * len(whole))
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        verdicts = list(map(self._verdict, READERS[folder]))
        path.write_bytes(whole)
        if faults := [one for one in verdicts if one.startswith("FAULT")]:
            return f"{faults[0]} ({path}, bit {bit})"
        return "named" if "named" in verdicts else "same"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--flips", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    asked, faulty = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        trials = Trials(asked.seed)
        each = -(-asked.kills // len(KILLED)), -(-asked.flips // len(READERS))
        rounds = {f"Kills of {name}": trials.kills(name, each[0]) for name in KILLED if each[0]}
        rounds |= {f"Flips in a {name}": map(trials.flip, [name] * each[1]) for name in READERS}
        for title, verdicts in rounds.items():
            for verdict, count in Counter(verdicts).most_common():
                print(f"{title:<20}{count:>5} {verdict}", flush=True)
                faulty |= verdict.startswith("FAULT")
    sys.exit(faulty)


if __name__ == "__main__":
    main()
