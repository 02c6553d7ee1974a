"""The predictions made so far, so that a job that was cut short goes on where it stopped."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqa.common.files import json_digest
from vqa.metrics.prediction import Prediction, ReplyLoss


def _prediction_from_json(fields: list[Any]) -> Prediction:
    """Rebuild a prediction, whose inner tuples JSON has turned into lists."""
    prediction = Prediction(*fields)
    return prediction._replace(
        evidence=(prediction.evidence[0], prediction.evidence[1]) if prediction.evidence else None,
        reply_loss=ReplyLoss(*prediction.reply_loss) if prediction.reply_loss else None,
    )


class Journal:
    """Each process appends a line for each finished batch to a file of its own.

    `key` is a digest of all that decides the predictions, so another job's lines are never read.
    """

    def __init__(self, folder: Path, key: str, rank: int) -> None:
        self.folder = folder
        self.key = key
        self.path = folder / f"{key}-{rank}.jsonl"

    def read(self) -> dict[int, list[Prediction]]:
        """Read the predictions that all processes have saved, by batch index.

        A damaged line is skipped, so its batch is predicted again.
        """
        finished = {}
        for path in self.folder.glob(f"{self.key}-*.jsonl"):
            for line in path.read_bytes().split(b"\n"):
                with suppress(ValueError, TypeError):
                    batch, predictions, checksum = json.loads(line)
                    if checksum == json_digest([self.key, batch, predictions]):
                        finished[batch] = list(map(_prediction_from_json, predictions))
        return finished

    def write(self, batch: int, predictions: list[Prediction]) -> None:
        """Append the predictions of one batch, with a checksum."""
        self.folder.mkdir(parents=True, exist_ok=True)
        checksum = json_digest([self.key, batch, predictions])
        with self.path.open("a") as file:
            # The line break comes first, in case a kill has left the last line unfinished.
            file.write("\n" + json.dumps([batch, predictions, checksum]))


def clear(folder: Path) -> None:
    """Delete the journals, and their folder if that leaves it empty."""
    for path in folder.glob("*.jsonl"):
        path.unlink()
    with suppress(OSError):
        folder.rmdir()
