"""A run's metrics.jsonl, and its copy for TensorBoard."""

import json
import zlib

from vqa.common.errors import DamageError
from vqa.stores.runs.folders import RunFolder
from vqa.train.checkpoint import Position


class MetricsLog:
    """Keeps the log's length and checksum in `position`, so that each checkpoint records them."""

    def __init__(self, folder: RunFolder, position: Position, *, tensorboard: bool) -> None:
        self.path = folder.log_file
        self.position = position
        self._drop_lines_after_checkpoint()
        self.tensorboard = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.tensorboard = SummaryWriter(str(folder.path / "tensorboard"))

    def _drop_lines_after_checkpoint(self) -> None:
        """Cut the log file back to its length at the checkpoint, and verify what is left.

        A resumed run repeats the steps since its checkpoint, and must not log them twice.
        """
        kept = self.path.read_bytes()[: self.position.log_bytes] if self.path.exists() else b""
        checksum = zlib.crc32(kept)
        if kept and self.position.log_checksum not in (None, checksum):
            message = f"{self.path} is damaged. Delete it to go on without the earlier curves."
            raise DamageError("it fails its checksum", message)
        with self.path.open("ab") as file:
            file.truncate(len(kept))
        self.position.log_bytes = len(kept)
        self.position.log_checksum = checksum

    def write(self, values: dict[str, float]) -> None:
        """Append the values to the JSON Lines log, with the step and epoch, and to TensorBoard."""
        position = self.position
        entry = {"step": position.step, "epoch": position.epoch + 1, **values}
        line = (json.dumps(entry) + "\n").encode()
        with self.path.open("ab") as file:
            file.write(line)
        # Checkpoints save the log's length and checksum, so that resuming can verify the log.
        position.log_bytes += len(line)
        position.log_checksum = zlib.crc32(line, position.log_checksum or 0)
        if self.tensorboard is not None:
            for name, value in values.items():
                self.tensorboard.add_scalar(name, value, position.step)

    def close(self) -> None:
        if self.tensorboard is not None:
            self.tensorboard.close()
