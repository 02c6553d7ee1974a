"""The AVSD challenge's two Java programs, the PTB tokenizer and METEOR.

pycocoevalcap's own wrappers write into site-packages and hang if Java dies, so its jars are run
directly.
"""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files

# METEOR reads and writes its own numbers with the locale's decimal mark.
_ENGLISH_LOCALE = (
    "-Duser.language=en",
    "-Duser.country=US",
    "-Duser.language.format=en",
    "-Duser.country.format=US",
)
_PTB_ARGUMENTS = ("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase")


class JavaUnavailable(Exception):
    """Java is not installed, or one of the two programs failed."""


def installed() -> bool:
    return shutil.which("java") is not None


def _java_command(*arguments: str) -> list[str]:
    """Return the command line that runs Java with these arguments, in English and UTF-8."""
    if not installed():
        raise JavaUnavailable("Java is not installed")
    return ["java", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", *_ENGLISH_LOCALE, *arguments]


def _jar_path(folder: str, name: str) -> str:
    """Return the path of a jar that is installed with pycocoevalcap."""
    return str(files("pycocoevalcap") / folder / name)


def ptb_tokens(texts: Sequence[str]) -> list[list[str]]:
    """Split each text into lower-case tokens with Stanford's PTB tokenizer."""
    jar = _jar_path("tokenizer", "stanford-corenlp-3.4.1.jar")
    one_text_per_line = "".join(" ".join(text.split()) + "\n" for text in texts)
    process = subprocess.run(
        _java_command("-cp", jar, *_PTB_ARGUMENTS),
        input=one_text_per_line,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    lines = process.stdout.split("\n")[:-1]
    if process.returncode or len(lines) != len(texts):
        raise JavaUnavailable(f"Java could not run the PTB tokenizer (status {process.returncode})")
    return [[token for token in line.split(" ") if token] for line in lines]


class Meteor:
    """A running METEOR process, which answers requests on its standard input."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._stdin = process.stdin
        self._stdout = process.stdout

    def _request(self, fields: Sequence[str], response_lines: int = 1) -> str:
        """Send one request, read the lines of its response, and return the last of them."""
        with suppress(BrokenPipeError):  # A dead process shows below, as an empty response.
            print(*fields, sep=" ||| ", file=self._stdin, flush=True)
        lines = [self._stdout.readline().strip() for _ in range(response_lines)]
        if not lines[-1]:
            raise JavaUnavailable("Java stopped, perhaps because it could not get 2 GB of memory")
        return lines[-1]

    def score(self, replies: Sequence[str], references: Sequence[Sequence[str]]) -> float:
        """Return the METEOR of the whole corpus, given each reply's references."""
        statistics = []
        for reply, reply_references in zip(replies, references, strict=True):
            # METEOR separates the fields of a request with |||.
            texts = [text.replace("|||", "") for text in (*reply_references, reply)]
            statistics.append(self._request(["SCORE", *texts]))
        # METEOR prints a score for each reply, and then the corpus's score.
        return float(self._request(["EVAL", *statistics], response_lines=len(statistics) + 1))


@contextmanager
def start_meteor() -> Iterator[Meteor]:
    """Run METEOR 1.5 while the block lasts. It takes seconds to load, so callers reuse it."""
    jar = _jar_path("meteor", "meteor-1.5.jar")
    process = subprocess.Popen(
        _java_command("-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"),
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
