"""The challenge's two Java programs, run from pycocoevalcap's jars.

Its own wrappers write into site-packages and hang if Java dies, so the jars are called here.
"""

import importlib.util
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# METEOR reads and writes its own numbers with the locale's decimal mark.
_LOCALE = (
    "-Duser.language=en",
    "-Duser.country=US",
    "-Duser.language.format=en",
    "-Duser.country.format=US",
)


class JavaUnavailable(Exception):
    pass


def installed() -> bool:
    return shutil.which("java") is not None


def _command(*arguments: str) -> list[str]:
    if not installed():
        raise JavaUnavailable("Java is not installed")
    return ["java", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", *_LOCALE, *arguments]


def _jar(name: str) -> str:
    spec = importlib.util.find_spec("pycocoevalcap")
    assert spec is not None and spec.submodule_search_locations is not None
    return str(Path(next(iter(spec.submodule_search_locations)), name))


def ptb_tokens(texts: Sequence[str]) -> list[list[str]]:
    jar = _jar("tokenizer/stanford-corenlp-3.4.1.jar")
    done = subprocess.run(
        _command(
            "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"
        ),
        input="".join(" ".join(text.split()) + "\n" for text in texts),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    lines = done.stdout.split("\n")[:-1]
    if done.returncode or len(lines) != len(texts):
        raise JavaUnavailable(f"Java could not run the PTB tokenizer (status {done.returncode})")
    return [[token for token in line.split(" ") if token] for line in lines]


class Meteor:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self.requests, self.replies = process.stdin, process.stdout

    def _ask(self, fields: Sequence[str], lines: int = 1) -> str:
        with suppress(BrokenPipeError):
            print(*fields, sep=" ||| ", file=self.requests, flush=True)
        if not (last := [self.replies.readline() for _ in range(lines)][-1].strip()):
            raise JavaUnavailable("METEOR stopped, perhaps for want of 2 GB of memory")
        return last

    def __call__(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
        counts = [
            self._ask(["SCORE", *(text.replace("|||", "") for text in (*given, hypothesis))])
            for hypothesis, given in zip(hypotheses, references, strict=True)
        ]
        return float(self._ask(["EVAL", *counts], len(counts) + 1))


@contextmanager
def meteor() -> Iterator[Meteor]:
    """METEOR 1.5. It takes seconds to load, so one process serves a model and its controls."""
    jar = _jar("meteor/meteor-1.5.jar")
    process = subprocess.Popen(
        _command("-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
        errors="replace",
    )
    try:
        yield Meteor(process)
    finally:
        process.kill()
        process.communicate()
