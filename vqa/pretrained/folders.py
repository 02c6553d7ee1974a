"""The files in the folder of a `transformers` model, and their hashes."""

import hashlib
import json
from collections.abc import Callable, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from vqa.common.console import working
from vqa.common.files import json_digest, sha256

# In the order in which `transformers` prefers them. Either may be split into numbered shards.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

# Each kind of tokenizer keeps its vocabulary in some of these files, or in tokenizer.json.
_NATIVE_VOCABULARY_FILES = (
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
    "prophetnet.tokenizer",
    "vocab-src.json",
    "vocab-tgt.json",
    "target_vocab.json",
    "source.spm",
    "target.spm",
    "merges.txt",
    "bpe.codes",
)
_TOKENIZER_SETTINGS_FILES = (
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)
_TOKENIZER_FILES = ("tokenizer.json", *_NATIVE_VOCABULARY_FILES, *_TOKENIZER_SETTINGS_FILES)
# These read bytes or characters, so they have no vocabulary.
_TOKENIZERS_WITHOUT_VOCABULARY = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if the file is missing or holds none."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def _has_vocabulary(folder: Path) -> bool:
    """Return whether the folder has a vocabulary. Without one, every word would be unknown."""
    if any((folder / name).is_file() for name in ("tokenizer.json", *_NATIVE_VOCABULARY_FILES)):
        return True
    settings = read_json_object(folder / "tokenizer_config.json")
    return settings.get("tokenizer_class") in _TOKENIZERS_WITHOUT_VOCABULARY


def nested_image_settings(folder: Path) -> dict[str, Any]:
    """Return the image processor's settings where transformers 5 saves them, if they are there."""
    settings = read_json_object(folder / "processor_config.json").get("image_processor")
    return settings if isinstance(settings, dict) else {}


def _has_image_processor(folder: Path) -> bool:
    return (folder / "preprocessor_config.json").is_file() or bool(nested_image_settings(folder))


def _processor_settings(folder: Path, part: str, file_name: str) -> dict[str, Any]:
    """Return the settings of one part of a processor, from its own file or else the shared one."""
    nested_settings = read_json_object(folder / "processor_config.json").get(part)
    return read_json_object(folder / file_name) or nested_settings or {}


def image_processor_settings(folder: Path) -> dict[str, Any]:
    return _processor_settings(folder, "image_processor", "preprocessor_config.json")


def video_processor_settings(folder: Path) -> dict[str, Any]:
    return _processor_settings(folder, "video_processor", "video_preprocessor_config.json")


def feature_extractor_settings(folder: Path) -> dict[str, Any]:
    return _processor_settings(folder, "feature_extractor", "preprocessor_config.json")


def _has_speech_processor(folder: Path) -> bool:
    return bool(feature_extractor_settings(folder)) and _has_vocabulary(folder)


class Preprocessor(NamedTuple):
    """A tokenizer or an image processor, which is saved beside a model's weights."""

    description: str
    files: tuple[str, ...]  # all that it may have, in the order in which they are downloaded
    is_in: Callable[[Path], bool]


PREPROCESSORS = {
    "tokenizer": Preprocessor(
        description="tokenizer with a vocabulary (such as tokenizer.json)",
        files=_TOKENIZER_FILES,
        is_in=_has_vocabulary,
    ),
    "preprocessor_config.json": Preprocessor(
        description="preprocessor_config.json, and no image processor in processor_config.json",
        files=("processor_config.json", "preprocessor_config.json"),
        is_in=_has_image_processor,
    ),
    "video processor": Preprocessor(
        description="video_preprocessor_config.json or preprocessor_config.json",
        files=(
            "processor_config.json",
            "preprocessor_config.json",
            "video_preprocessor_config.json",
        ),
        is_in=lambda folder: _has_image_processor(folder) or bool(video_processor_settings(folder)),
    ),
    "feature extractor": Preprocessor(
        description="feature extractor, as in preprocessor_config.json",
        files=("processor_config.json", "preprocessor_config.json"),
        is_in=lambda folder: bool(feature_extractor_settings(folder)),
    ),
    "speech processor": Preprocessor(
        description="processor, which needs a tokenizer and a feature extractor",
        files=(*_TOKENIZER_FILES, "processor_config.json", "preprocessor_config.json"),
        is_in=_has_speech_processor,
    ),
    "processor": Preprocessor(
        description="processor, which needs a tokenizer and an image processor",
        files=(
            *_TOKENIZER_FILES,
            "processor_config.json",
            "preprocessor_config.json",
            "video_preprocessor_config.json",
            "generation_config.json",  # It names the tokens that end a reply.
            "chat_template.json",
            "chat_template.jinja",
        ),
        is_in=lambda folder: _has_vocabulary(folder) and _has_image_processor(folder),
    ),
}


def weight_files(folder: Path) -> list[Path]:
    """Return the files of a model's weights, or an empty list if any of them is missing."""
    for name in WEIGHT_FILES:
        whole = folder / name
        if whole.is_file():
            return [whole]
        # Shards are named as in model-00001-of-00003.safetensors.
        shards = sorted(folder.glob(f"{whole.stem}-*-of-*[0-9]{whole.suffix}"))
        if shards:
            expected_count = shards[0].stem.rpartition("-of-")[2].lstrip("0")
            return shards if str(len(shards)) == expected_count else []
    return []


def weights_hash(folder: Path) -> str:
    """Return the SHA-256 of a model's weights file, or a digest of the hashes of its shards."""
    with working(f"Hashing the weights in {folder}"):
        hashes = [sha256(path) for path in weight_files(folder)]
    return hashes[0] if len(hashes) == 1 else json_digest(hashes)


def _hash_tokenizer_files(folder: Path) -> dict[str, str]:
    paths = [folder / name for name in ("config.json", *_TOKENIZER_FILES)]
    return {path.name: sha256(path) for path in paths if path.is_file()}


def _combine(hash_by_name: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(hash_by_name, sort_keys=True).encode()).hexdigest()


def tokenizer_hash(folder: Path) -> str:
    """Return one SHA-256 of the model's config and of all files that decide its tokenisation."""
    return _combine(_hash_tokenizer_files(folder))


def had_tokenizer_hash(snapshot: Path, expected: str) -> bool:
    """Return whether a snapshot has this tokenizer hash, or had it before it gained more files.

    A snapshot's files never change, but any program may download more files of the same commit.
    """
    hashes = _hash_tokenizer_files(snapshot)
    # Try every subset of the files, as any of them may have been added since.
    for count in range(len(hashes), 0, -1):
        for names in combinations(hashes, count):
            if _combine({name: hashes[name] for name in names}) == expected:
                return True
    return False
