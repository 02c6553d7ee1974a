"""A run's metrics.jsonl, which a checkpoint knows by its length and checksum."""

import json
import zlib

from vqa.common.errors import DamageError
from vqa.stores.runs.folders import RunFolder
from vqa.train.checkpoint import Position


class Log:
    def __init__(self, folder: RunFolder, at: Position, *, tensorboard: bool) -> None:
        """Drops the lines that came after the checkpoint."""
        self.path, self.at, self.board = folder.log_file, at, None
        kept = self.path.read_bytes()[: at.log_bytes] if self.path.exists() else b""
        if kept and at.log_checksum not in (None, zlib.crc32(kept)):
            message = f"{self.path} is damaged. Delete it to go on without the earlier curves."
            raise DamageError("it fails its checksum", message)
        with self.path.open("ab") as file:
            file.truncate(len(kept))
        at.log_bytes, at.log_checksum = len(kept), zlib.crc32(kept)
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder.path / "tensorboard"))

    def write(self, figures: dict[str, float]) -> None:
        at = self.at
        line = (json.dumps({"step": at.step, "epoch": at.epoch + 1, **figures}) + "\n").encode()
        with self.path.open("ab") as file:
            file.write(line)
        at.log_bytes, at.log_checksum = (
            at.log_bytes + len(line),
            zlib.crc32(line, at.log_checksum or 0),
        )
        if self.board is not None:
            for name, value in figures.items():
                self.board.add_scalar(name, value, at.step)

    def close(self) -> None:
        if self.board is not None:
            self.board.close()
