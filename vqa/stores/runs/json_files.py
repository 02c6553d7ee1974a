"""Reads the JSON files of a run, and reports any damage with the file's name."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from vqa.common.errors import DamageError
from vqa.common.files import json_digest

Json = dict[str, Any]
Document = TypeVar("Document", bound=BaseModel)


def damage_error(path: Path, fault: object) -> DamageError:
    """Return the error to raise for a damaged file. `fault` says what is wrong with it."""
    return DamageError(str(fault), f"{path} is damaged ({fault}). Copy it again from its source.")


def read_unverified(path: Path) -> Json:
    """Return the JSON object in a file. Raise DamageError if it is missing or is not one."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise damage_error(path, "it is missing") from None
    except (ValueError, TypeError) as error:
        raise damage_error(path, error) from None


def verify_checksum(path: Path, stored: Json, *, required: bool = True) -> Json:
    """Check a file's JSON against its `checksum` key, and return the JSON without that key."""
    content = {key: value for key, value in stored.items() if key != "checksum"}
    if (required or "checksum" in stored) and stored.get("checksum") != json_digest(content):
        raise damage_error(path, "it fails its checksum")
    return content


def read_verified(path: Path, *, checksum_required: bool = True) -> Json:
    """Return the JSON object in a file, after checking it against its `checksum` key."""
    return verify_checksum(path, read_unverified(path), required=checksum_required)


def parse(
    path: Path,
    document_type: type[Document],
    content: Json,
    upgrade: Callable[[Json], Json] | None = None,
) -> Document:
    """Upgrade a file's JSON to the newest format, and validate it as `document_type`.

    Raise DamageError, which names `path`, if a key is missing or has a wrong value.
    """
    try:
        return document_type.model_validate(upgrade(content) if upgrade else content)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise damage_error(path, f"{key}: {first_error['msg']}") from None
    except (KeyError, TypeError, AttributeError) as error:  # An old file has no checksum to fail.
        raise damage_error(path, f"{error} is missing or wrong") from None
