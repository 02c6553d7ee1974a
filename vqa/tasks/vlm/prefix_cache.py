"""A folder that keeps each video's prefix, so that the vision tower reads its frames only once."""

from pathlib import Path
from typing import NamedTuple

from vqa.common.errors import DamageError, VqaError
from vqa.common.files import json_digest, remove_abandoned_files
from vqa.model.vlm.prefix import Prefix
from vqa.pretrained import hub
from vqa.stores import tensor_files
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.kinds import content_hash


class CachedPrefix(NamedTuple):
    prefix: Prefix
    lead: str  # the text from the prefix's last token up to the user's first message


class PrefixCache:
    """One file for each clip, named by the hash of its frames and their times.

    `identity` is all else that decides a prefix, such as the model's weights and precision.
    Nothing is added once the caches of all models together hold `limit_gb`.
    """

    def __init__(self, identity: object, limit_gb: float) -> None:
        root = hub.cache_folder() / "prefixes"
        self.folder = root / json_digest(identity)
        used_bytes = sum(path.stat().st_size for path in root.glob("*/*.safetensors"))
        self._free_bytes = limit_gb * 1e9 - used_bytes
        remove_abandoned_files(self.folder)

    def _path(self, frames: StoredFrames) -> Path:
        return self.folder / f"{content_hash(frames)[:32]}.safetensors"

    def read(self, frames: StoredFrames) -> CachedPrefix | None:
        """Return the frames' prefix, or None if it is missing or damaged."""
        try:
            tensors, metadata = tensor_files.read(self._path(frames), remedy="")
        except DamageError:
            return None
        feature_lists = {}
        for name, length in metadata["feature_lists"].items():
            feature_lists[name] = [tensors[f"{name}.{index}"] for index in range(length)]
        prefix = Prefix(
            embeddings=tensors["embeddings"],
            positions=tensors["positions"],
            token_masks={name: tensors[name] for name in metadata["token_masks"]},
            feature_lists=feature_lists,
        )
        return CachedPrefix(prefix, metadata["lead"])

    def write(self, frames: StoredFrames, cached: CachedPrefix) -> None:
        """Keep the frames' prefix, unless the cache is full."""
        prefix = cached.prefix
        tensors = {"embeddings": prefix.embeddings, "positions": prefix.positions}
        tensors |= prefix.token_masks
        for name, feature_list in prefix.feature_lists.items():
            tensors |= {f"{name}.{index}": tensor for index, tensor in enumerate(feature_list)}
        self._free_bytes -= sum(tensor.nbytes for tensor in tensors.values())
        if self._free_bytes < 0:
            return
        metadata = {
            "lead": cached.lead,
            "token_masks": list(prefix.token_masks),
            "feature_lists": {name: len(items) for name, items in prefix.feature_lists.items()},
        }
        try:
            tensor_files.write(self._path(frames), tensors, metadata)
        except OSError as error:
            raise VqaError(
                f"{self.folder} cannot be written ({error.strerror}). Set VQA_CACHE to a writable "
                "folder, or keep no cache with --set job.prefix_cache_gb=0."
            ) from None
