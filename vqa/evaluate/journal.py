"""The answers given so far, so that a prediction that was cut short goes on where it stopped."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqa.common.files import digest


class Journal:
    """`key` names all that decides the answers. Each process appends to a file of its own."""

    def __init__(self, folder: Path, key: str, rank: int) -> None:
        self.folder, self.key, self.path = folder, key, folder / f"{key}-{rank}.jsonl"

    def read(self) -> dict[int, list[Any]]:
        """By batch. A line that is torn or altered is left out, and so is done again."""
        done = {}
        for path in self.folder.glob(f"{self.key}-*.jsonl"):
            for line in path.read_bytes().split(b"\n"):
                with suppress(ValueError, TypeError):
                    batch, answers, checksum = json.loads(line)
                    if checksum == digest([self.key, batch, answers]):
                        done[batch] = answers
        return done

    def write(self, batch: int, answers: list[Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write("\n" + json.dumps([batch, answers, digest([self.key, batch, answers])]))


def clear(folder: Path) -> None:
    for path in folder.glob("*.jsonl"):
        path.unlink()
    with suppress(OSError):
        folder.rmdir()
