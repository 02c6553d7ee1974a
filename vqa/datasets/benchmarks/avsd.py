"""AVSD (Alamri et al. 2019), as released for DSTC7, DSTC8 and DSTC10."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError, list_first_few
from vqa.common.files import json_digest
from vqa.datasets import dialogues
from vqa.datasets.benchmark import SCGA_PAPER, Answered, Benchmark, Figures, Result
from vqa.datasets.files.json_rows import load_document
from vqa.datasets.files.rows import Row, explain_read_errors, read_text
from vqa.datasets.records import Dialogue, normalise_video_path, number_repeats, shortest_names
from vqa.datasets.source import AnnotationFile, AnnotationSource, SplitRecords

COMPANIONS = r"stopwords\.txt|.*_multiref\.json"
UNDISCLOSED = dialogues.UNDISCLOSED
# The official scorers treat these as regexes, so DSTC7's "." removes every one-character token.
STOP_WORDS = {"dstc7": [",", "."], "dstc8": [",", r"\."], "dstc10": [",", r"\."]}

# SCGA's Table 1.
_METRICS = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "cider")
_PUBLISHED = {
    "dstc7": {
        "Baseline": (0.621, 0.480, 0.379, 0.305, 0.217, 0.481, 0.733),
        "MTN": (0.731, 0.597, 0.490, 0.406, 0.271, 0.564, 1.127),
        "SCGA, no caption": (0.702, 0.588, 0.481, 0.398, 0.265, 0.546, 1.059),
        "SCGA": (0.745, 0.622, 0.517, 0.430, 0.285, 0.578, 1.201),
    },
    "dstc8": {
        "MTN-P": (0.701, 0.587, 0.494, 0.419, 0.263, 0.564, 1.097),
        "SCGA, no caption": (0.675, 0.559, 0.459, 0.377, 0.269, 0.555, 1.024),
        "SCGA": (0.711, 0.593, 0.497, 0.416, 0.276, 0.566, 1.123),
    },
}
_TRAINING_DIALOGUES = 7659
_TEST_DIALOGUES = 1710
_REFERENCES_PER_DIALOGUE = 6
_DSTC7_REFERENCES_DIGEST = "a865539c931a9aeca4be"
_MAX_COCO_BYTES = 50_000_000


def recognise(file: AnnotationFile) -> list[AnnotationSource]:
    """Return a source if the file holds dialogues in AVSD's layout, or else an empty list."""
    if not file.has_columns("image_id", "dialog"):
        return []
    multiref_path = _find_multiref_file(file.path)
    source = AnnotationSource(
        dataset="avsd",
        path=file.path,
        read=partial(_read_dialogues, file, multiref_path),
        companions=(multiref_path,) if multiref_path else (),
        attributes={"edition": edition_of(file.path), "stop_words": stop_words(file.path)},
    )
    return [source]


def edition_of(path: Path) -> str | None:
    """Return a file's AVSD edition, "dstc7", "dstc8" or "dstc10", or None if it is not known.

    DSTC7's reference answers are recognised by their digest. Otherwise the file's name decides.
    """
    if json_digest(sorted(_references_of(path).items())) == _DSTC7_REFERENCES_DIGEST:
        return "dstc7"
    match = re.search(r"dstc[ _-]?(7|8|10)", path.name.lower())
    return f"dstc{match[1]}" if match else None


def stop_words(path: Path, edition: str | None = None) -> list[str]:
    """Return the words that are removed from answers before the file at `path` is scored.

    They are those of `edition`, or of the file's own edition. Failing both, they come from a
    stopwords.txt beside the file, or else are DSTC8's. An official test set must have an edition.
    """
    edition = edition or edition_of(path)
    if edition:
        return STOP_WORDS[edition]
    stop_words_path = path.with_name("stopwords.txt")
    if stop_words_path.is_file():
        return read_text(stop_words_path).split()
    if len(_references_of(path)) == _TEST_DIALOGUES:
        raise VqaError(
            f"{path} is the size of an official AVSD test set, but its edition is not known, and "
            "each edition scores differently. Give `vqa score` --edition dstc7, dstc8 or dstc10, "
            "or put the edition in the file's name, as in test_DSTC8.json."
        )
    return STOP_WORDS["dstc8"]


def is_multiref_file(path: Path) -> bool:
    """Return whether the file has AVSD's references in COCO's layout, by its name or content."""
    if "multiref" in path.name.lower():
        return True
    with explain_read_errors(path):
        if path.suffix.lower() != ".json" or path.stat().st_size > _MAX_COCO_BYTES:
            return False
        content = path.read_bytes()
    return all(key in content for key in (b'"annotations"', b'"images"', b'"caption"'))


def _references_of(path: Path) -> dict[str, tuple[str, ...]]:
    """Return the references in a multiref file, or in the one beside a file of dialogues."""
    multiref_path = path if is_multiref_file(path) else _find_multiref_file(path)
    return read_multiref(multiref_path) if multiref_path else {}


def _find_multiref_file(path: Path) -> Path | None:
    """Return the NAME_multiref.json of reference answers beside NAME.json, if there is one."""
    multiref_path = path.with_name(f"{path.stem}_multiref.json")
    return multiref_path if multiref_path.is_file() else None


def read_multiref(path: Path) -> dict[str, tuple[str, ...]]:
    """Return each dialogue's reference answers by its id, from a file in COCO's caption layout.

    In that layout, an "image" is a dialogue and a "caption" is a reference answer.
    """
    with explain_read_errors(path):
        document = load_document(path)
    try:
        captions_by_image = defaultdict(list)
        for annotation in document["annotations"]:
            captions_by_image[annotation["image_id"]].append(str(annotation["caption"]))
        images = document["images"]
        dialogue_ids = number_repeats(image["name"] for image in images)
        references = {
            dialogue_id: tuple(captions_by_image[image["id"]])
            for dialogue_id, image in zip(dialogue_ids, images, strict=True)
        }
    except (KeyError, TypeError) as error:
        raise VqaError(f"{path} is not in COCO's layout: {error} is missing.") from None
    unanswered = [dialogue_id for dialogue_id, texts in references.items() if not texts]
    if unanswered:
        raise VqaError(
            f"{path} has no reference for {list_first_few(unanswered)}. Use the official file."
        )
    return references


def _read_dialogues(file: AnnotationFile, multiref_path: Path | None) -> SplitRecords:
    """Yield (None, dialogue) for each row, with unique ids. None means the file's own split.

    `multiref_path` is a file of several reference answers for each dialogue, if there is one.
    """
    rows = list(file.read_rows())
    video_by_path = shortest_names([_video_path(row) for row in rows if row.cells.get("image_id")])

    def parse(row: Row) -> Dialogue:
        video_path = _video_path(row)
        video = video_by_path.get(video_path, video_path)
        return dialogues.parse_dialogue(row, video, turns_column="dialog")

    parsed_dialogues = list(file.log.parse_each(rows, parse))
    # A dialogue is named by its video and its length, and a video may have several of one length.
    unique_ids = number_repeats(dialogue.id for dialogue in parsed_dialogues)
    references_by_id = {}
    if multiref_path:
        references_by_id = read_multiref(multiref_path)
        missing_ids = [name for name in unique_ids if name not in references_by_id]
        if missing_ids:
            raise VqaError(
                f"{multiref_path} lacks {len(missing_ids):,} of the dialogues in {file.path.name} "
                f"({list_first_few(missing_ids)}). Use the two files of one edition."
            )
    for unique_id, dialogue in zip(unique_ids, parsed_dialogues, strict=True):
        references = references_by_id.get(unique_id, dialogue.references)
        yield None, replace(dialogue, id=unique_id, references=references)


def _video_path(row: Row) -> str:
    return normalise_video_path(row.name("image_id"))


def submission(answered: Answered) -> dict[str, Any]:
    """Lay predictions out as the challenge does: each dialogue, with its last answer predicted.

    A dialogue without a prediction, as when its video is missing, gets an empty answer.
    """
    dialogs = []
    for dialogue, prediction in answered:
        turns = [{"question": question, "answer": answer} for question, answer in dialogue.turns]
        turns[-1]["answer"] = prediction or ""
        dialogs.append({"image_id": dialogue.video, "dialog": turns})
    return {"dialogs": dialogs}


def _published_figures(result: Result) -> Figures:
    """Return the figures of the edition that the result was scored as."""
    edition = result["source"]["edition"]
    return {
        model: dict(zip(_METRICS, scores, strict=True))
        for model, scores in _PUBLISHED.get(edition, {}).items()
    }


def _differences_from_paper(result: Result) -> dict[str, bool]:
    """Map each way in which a result may differ from the paper's setup to whether it does."""
    split_sizes = (result["protocol"]["training_records"], result["examples"])
    reference_count = result["scorer"]["references"]
    return {
        "these are not the official splits": split_sizes != (_TRAINING_DIALOGUES, _TEST_DIALOGUES),
        "the paper used six references": reference_count != _REFERENCES_PER_DIALOGUE,
    }


BENCHMARKS = {
    "avsd": Benchmark(
        records="dialogues",
        submission=submission,
        paper=SCGA_PAPER,
        figures=_published_figures,
        differences=_differences_from_paper,
    )
}
