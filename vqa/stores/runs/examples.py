"""The lines of a run's examples files."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any


def content_digest(
    examples: Iterable[dict[str, Any]], stop_words: Sequence[str] | None = None
) -> str:
    """The same for the same questions with the same right answers, whichever file they came in."""
    hashed, dialogues = hashlib.sha256(), []
    for one in examples:
        if "references" in one:  # The challenge's file of references has its own order.
            dialogues.append(json.dumps([one["id"], one["references"]]))
        else:
            gold = [
                one.get(key) for key in ("id", "question", "options", "answer", "other_answers")
            ]
            hashed.update(json.dumps([*gold, one["tags"].get("type")]).encode())
    hashed.update(json.dumps([sorted(dialogues), stop_words]).encode())
    return hashed.hexdigest()[:20]
