"""NExT-GQA's files of gold evidence, gsub_*.json (Xiao et al. 2024).

Their layout is {VIDEO: {"duration": SECONDS, "location": {QID: [[START, END], ...]}}}.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from vqa.common.errors import VqaError
from vqa.datasets.files.json_rows import load_document
from vqa.datasets.files.rows import explain_read_errors
from vqa.datasets.records import GoldEvidence, Record, video_id_from_path

EvidenceByQuestion = Mapping[tuple[str, str], GoldEvidence]  # by the video and the `qid`


class _VideoEvidence(BaseModel):
    duration: Annotated[FiniteFloat, Field(gt=0)] | None = None
    location: dict[str, list[tuple[FiniteFloat, FiniteFloat]]]


def is_evidence_file(path: Path) -> bool:
    return fnmatch(path.name.lower(), "gsub_*.json")


def evidence_files_beside(path: Path) -> list[Path]:
    return sorted(filter(is_evidence_file, path.parent.iterdir()))


def _read_videos(path: Path) -> dict[str, _VideoEvidence]:
    with explain_read_errors(path):
        document = load_document(path)
    try:
        return TypeAdapter(dict[str, _VideoEvidence]).validate_python(document)
    except ValidationError as error:
        first_error = error.errors()[0]
        where = ".".join(map(str, first_error["loc"])) or "its top level"
        layout = json.dumps({"VIDEO": {"duration": 34, "location": {"QID": [[1.2, 5.8]]}}})
        raise VqaError(
            f"{path} is not a file of evidence ({where:.100}: {first_error['msg']}). Its layout "
            f"should be {layout}."
        ) from None


def read_evidence_files(paths: Iterable[Path]) -> EvidenceByQuestion:
    """Read the gold evidence in these files. Of two that have a question, the later counts."""
    evidence = {}
    for path in paths:
        for video, entry in _read_videos(path).items():
            for qid, spans in entry.location.items():
                if spans:
                    gold = GoldEvidence(tuple(spans), video_seconds=entry.duration)
                    evidence[video_id_from_path(video), qid] = gold
    return evidence


def with_evidence(record: Record, evidence: EvidenceByQuestion) -> Record:
    """Return the record with its gold evidence, if there is any. Its id is QID or VIDEO_QID."""
    video = video_id_from_path(record.video)
    qid = record.id.removeprefix(f"{record.video}_")
    gold = evidence.get((video, qid)) or evidence.get((video, record.id))
    return replace(record, gold_evidence=gold) if gold else record


def unmatched_evidence_error(paths: Iterable[Path]) -> VqaError:
    return VqaError(
        f"{' and '.join(map(str, paths))} has evidence for none of the questions. Give it with the "
        "questions of the same split, which it names by their video and `qid`."
    )
