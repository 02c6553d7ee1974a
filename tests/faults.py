"""Trials of kills and flipped bits, for a test and for `python -m benchmarks.faults`."""

import hashlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

import vqa
from tests import helpers
from tests.media.films import Stretch, tone, write_film
from vqa.stores.features.kinds import content_hash

# Each command is forked from a process that has done the imports, which take most of its time.
_FORKSERVER = multiprocessing.get_context("forkserver")
_PRELOADED_MODULES = [
    "vqa.cli",
    "vqa.workflows.prediction",
    "vqa.extract.job",
    "torch._dynamo",
    "h5py",
    "zarr",
]
MAX_KILLS_IN_A_ROW = 3
_QUOTED_CHARACTERS = 400  # of a failed command's output


class Outcome(NamedTuple):
    exit_code: int | None  # None if the command was killed
    output: str


def _run_in_this_process(command_line: str) -> None:
    """Run a vqa command in a process group of its own, with its output in the file `log`."""
    from vqa.cli import main

    os.setsid()
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.argv = ["vqa", *command_line.split()]
    main()


def run(command_line: str, kill_after_seconds: float = 600) -> Outcome:
    """Run a vqa command in a new process, and kill it and its children if it takes too long."""
    Path("log").write_text("")
    process = _FORKSERVER.Process(target=_run_in_this_process, args=(command_line,))
    process.start()
    process.join(kill_after_seconds)
    exit_code = process.exitcode
    if exit_code is None:
        process.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
    return Outcome(exit_code, Path("log").read_text(errors="replace"))


def _run_successfully(command_line: str) -> None:
    """Run a vqa command, and raise an error with its output if it fails."""
    outcome = run(command_line)
    if outcome.exit_code != 0:
        raise RuntimeError(outcome.output)


def _hash_files(pattern: str) -> dict[str, str]:
    """Return the SHA-256 of each file that matches a glob pattern, by its path."""
    files = [path for path in sorted(Path().glob(pattern)) if path.is_file()]
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def _read_store() -> object:
    """Return the hashes of all the features in the store `out`, and all of its records."""
    store = vqa.open_store("out")
    hashes = {
        (feature, video): content_hash(store.read(video, feature))
        for feature in store.features()
        for video in store.videos(feature)
    }
    records = {
        (dataset, split): list(store.records(dataset, split))
        for dataset, splits in store.datasets().items()
        for split in splits
    }
    return hashes, records


def _read_scores() -> object:
    """Return the hashes of the examples files in the folder `out`, and its scores."""
    results = json.loads(Path("out/results.json").read_text())
    return _hash_files("out/examples/*"), results["splits"]


def _read_weights_and_scores() -> object:
    """Return the bytes of each weight of the run `out`, and that run's scores."""
    from safetensors.numpy import load_file

    weights = load_file("out/weights.safetensors")
    return {name: array.tobytes() for name, array in weights.items()}, _read_scores()


def _read_report() -> object:
    """Return the hash of the HTML page, and the JSON that the report printed."""
    return _hash_files("out.html"), Path("log").read_text()


def _delete_output() -> None:
    """Delete `out`, whether it is a folder or a file, and the report's page."""
    Path("out.html").unlink(missing_ok=True)
    if Path("out").is_dir():
        shutil.rmtree("out")
    else:
        Path("out").unlink(missing_ok=True)


class Command(NamedTuple):
    """A command that writes to `out`, and a function that reads its result for comparison."""

    line: str
    read_result: Callable[[], object]


class Baseline(NamedTuple):
    """A command's result and duration when nothing goes wrong."""

    result: object
    seconds: float


_TINY = helpers.TINY["dsr"] | {"epochs": 2, "bert": "bert", "checkpoint_minutes": 0}
TRAIN = f"train dsr --store store --preset small --device cpu {' '.join(helpers.flags(_TINY))}"
# The "media" commands work on frames, sound, speech and motion, from tiny models.
MEDIA_SETS = (
    "--features frames,sound,speech,grids --name frames --name sound --name speech --name motion "
    "--frame-count 2 --audio-encoder wav2vec2 --transcriber whisper --backbone videomae "
    "--grid-frames 2"
)
EXTRACT_MEDIA = (
    "extract --videos films --annotations files/open.csv --parser none --workers 1 --device cpu "
    + MEDIA_SETS
)
TRAIN_MEDIA = TRAIN.replace("--store store", "--store media --features motion,sound")
COMMANDS = {
    "extract": Command(
        "extract --videos videos --annotations files/open.csv --store out --parser none "
        f"--workers 1 --device cpu {' '.join(helpers.SMALL_GRIDS)}",
        _read_store,
    ),
    "import": Command("store import arrays --name motion --store out", _read_store),
    "export": Command("store export out --store store", lambda: _hash_files("out/**/*")),
    "train": Command(f"{TRAIN} --run out", _read_weights_and_scores),
    "predict": Command(
        "predict run --store store --out out --device cpu --set eval_batch_size=2", _read_scores
    ),
    "report": Command("report run --json --html out.html", _read_report),
    "extract media": Command(f"{EXTRACT_MEDIA} --store out", _read_store),
    "export media": Command("store export out --store media", lambda: _hash_files("out/**/*")),
    "train media": Command(f"{TRAIN_MEDIA} --run out", _read_weights_and_scores),
}
COMMANDS_TO_KILL = (
    "extract",
    "import",
    "export",
    "train",
    "predict",
    "extract media",
    "export media",
    "train media",
)
COMMANDS_THAT_READ = {
    "store": ("export", "train", "predict"),
    "run": ("predict", "report"),
    "media": ("export media", "train media"),
}


def _write_inputs() -> None:
    """Write the toy videos, annotations, arrays, store and run that the commands read."""
    videos = helpers.toy_videos(16, 8)
    helpers.write_toy_features(Path("store"), videos)
    helpers.write_toy_annotations(Path("files"), videos)
    helpers.write_tokenizer(Path("bert"))
    Path("arrays").mkdir()
    for index, (name, (_, colours)) in enumerate(videos.items()):
        helpers.painted(f"videos/{name}.mp4", *colours)
        np.save(f"arrays/{name}.npy", np.random.default_rng(index).random((3 + index, 8)))
    _run_successfully("extract --annotations files/open.csv --store store")
    _run_successfully(f"{TRAIN} --run run")


def write_media_models() -> None:
    """Save tiny random models for sound, speech and motion."""
    # These are imported late, since every forked command imports this module.
    import transformers

    from tests import audio_models, tiny_models
    from tests.extract.test_transcription import tiny_whisper

    audio_models.wav2vec2(Path("wav2vec2"))
    tiny_whisper(Path("whisper"))
    config = transformers.VideoMAEConfig(**tiny_models.VISION, num_frames=4)
    transformers.VideoMAEModel(config).save_pretrained("videomae")
    transformers.VideoMAEImageProcessor(**tiny_models.CROPPED).save_pretrained("videomae")


def write_media_inputs() -> None:
    """Write the models, films and store that the "media" commands read. `Trials` comes first.

    The films take turns to have a subtitle file, a subtitle stream, sound alone, and no sound.
    """
    from tests.extract.test_transcription import beeps

    write_media_models()
    for index, name in enumerate(helpers.toy_videos(16, 8)):
        source = ("file", "stream", "sound", "none")[index % 4]
        samples = beeps(2, [0.5]) + tone(2, 200 + 50 * index, 16_000) / 100
        film = write_film(
            f"films/{name}.mkv",
            seconds=2,
            sound=[] if source == "none" else [Stretch(0, samples)],
            rate=16_000,
            flash_at=index / 25,
            cues=[(0.5, 1, f"line {index}")] if source == "stream" else [],
        )
        if source == "file":
            film.with_suffix(".srt").write_text(f"1\n00:00:00,500 --> 00:00:01,000\n{index} here\n")
    _run_successfully(f"{EXTRACT_MEDIA} --store media")


class Trials:
    """Runs trials in the working folder, which must be empty at first."""

    def __init__(self, seed: int) -> None:
        _FORKSERVER.set_forkserver_preload(_PRELOADED_MODULES)
        self.random = random.Random(seed)
        self._baselines: dict[str, Baseline] = {}
        _write_inputs()

    def _baseline(self, name: str) -> Baseline:
        """Return the named command's baseline. The command is run for it only the first time."""
        if name not in self._baselines:
            _delete_output()
            start_time = time.monotonic()
            _run_successfully(COMMANDS[name].line)
            seconds = time.monotonic() - start_time
            self._baselines[name] = Baseline(COMMANDS[name].read_result(), seconds)
        return self._baselines[name]

    def _run_with_kills(self, name: str, max_kills: int) -> tuple[int, Outcome]:
        """Rerun a command until it ends, and kill it at a random moment up to `max_kills` times.

        Return the number of kills and the last outcome. Kills after the first hit a resuming job.
        """
        usual_seconds = self._baseline(name).seconds
        _delete_output()
        for kill_count in range(max_kills):
            outcome = run(COMMANDS[name].line, usual_seconds * self.random.uniform(0.1, 1))
            if outcome.exit_code is not None:
                return kill_count, outcome
        return max_kills, run(COMMANDS[name].line)

    def _verdict_after_kills(self, name: str, outcome: Outcome) -> str:
        """Check that a command ended well, gave its usual result, and left no partial files."""
        # An export that was killed after its last step is refused, because its output exists.
        already_exported = name.startswith("export") and "exists" in outcome.output
        if outcome.exit_code and not already_exported:
            return f"FAULT, it did not recover: {outcome.output[-_QUOTED_CHARACTERS:]}"
        if COMMANDS[name].read_result() != self._baseline(name).result:
            return "FAULT, another result"
        partial_files = [*Path().glob(".*.partial"), *Path("out").rglob(".*.partial")]
        if partial_files:
            return f"FAULT, it left {partial_files[0]}"
        return "same"

    def kills(self, name: str, count: int) -> Iterator[str]:
        """Kill the named command `count` times, and yield a verdict for each kill."""
        remaining = count
        while remaining:
            kill_count, outcome = self._run_with_kills(name, min(remaining, MAX_KILLS_IN_A_ROW))
            verdict = self._verdict_after_kills(name, outcome)
            if kill_count == 0 and verdict != "same":  # It went wrong even without a kill.
                yield verdict
            yield from [verdict] * kill_count
            remaining -= kill_count

    def _verdict_on_damaged_input(self, name: str) -> str:
        """Run a command, and check that it gives its usual result or a proper error message."""
        _delete_output()
        exit_code, output = run(COMMANDS[name].line)
        if "Traceback" in output or (exit_code and "Error: " not in output):
            return f"FAULT, {name} crashed: {output[-_QUOTED_CHARACTERS:]}"
        if exit_code:
            return "named"
        if COMMANDS[name].read_result() != self._baseline(name).result:
            return f"FAULT, {name} differs"
        return "same"

    def flip(self, folder: str) -> str:
        """Flip a random bit in a folder, run the commands that read it, and restore the bit."""
        for name in COMMANDS_THAT_READ[folder]:
            self._baseline(name)  # It must be measured before the damage.
        paths = sorted(Path(folder).rglob("*"))
        path = self.random.choice(
            [path for path in paths if path.is_file() and path.stat().st_size]
        )
        original = path.read_bytes()
        bit = self.random.randrange(8 * len(original))
        damaged = bytearray(original)
        damaged[bit // 8] ^= 1 << (bit % 8)

        path.write_bytes(damaged)
        verdicts = [self._verdict_on_damaged_input(name) for name in COMMANDS_THAT_READ[folder]]
        path.write_bytes(original)

        for verdict in verdicts:
            if verdict.startswith("FAULT"):
                return f"{verdict} ({path}, bit {bit})"
        return "named" if "named" in verdicts else "same"
