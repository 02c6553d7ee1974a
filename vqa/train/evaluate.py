"""Predict a split with and without the right video, and write predictions and scores."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from vqa.console import Progress
from vqa.datasets import avsd
from vqa.datasets.records import Dialogue, canonical_answer
from vqa.files import digest, replacing, write_json
from vqa.report.accuracy import Example, question_example, score_questions
from vqa.report.captions import dialogue_example, score_dialogues
from vqa.stores.tables import Table
from vqa.train import controls
from vqa.train.loop import Loop, share_of_batches
from vqa.train.splits import Splits
from vqa.train.task import Videos
from vqa.train.team import autocast, concrete


@torch.no_grad()
def predict(
    loop: Loop, table: Table, present: np.ndarray, videos: Videos | None, label: str
) -> list[Any]:
    """An answer for each record, or None where it has no video."""
    team, rows = loop.team, np.flatnonzero(present)
    plan, batches = share_of_batches(
        team, loop.task, loop.settings, table.take(rows), videos, predicting=True
    )
    mine: list[tuple[int, Any]] = []
    loop.model.eval()
    with Progress(label, len(plan), "batches", quiet=not team.leads) as bar:
        for chosen, batch in zip(plan, batches, strict=True):
            with autocast(team.device, concrete(loop.settings.eval.eval_precision)):
                mine += zip(
                    rows[chosen].tolist(), loop.task.predict(loop.model, batch), strict=True
                )
            bar.advance()
    answers: list[Any] = [None] * len(table)
    for share in team.gather(mine):
        for row, answer in share:
            answers[row] = answer
    return answers


def _official_layout(dataset: str, table: Table, answers: list[Any]) -> Any:
    """What the benchmark's own scorer reads. A record without a video gets an empty answer."""
    pairs = zip(table, answers, strict=True)
    if table.attributes["kind"] == "questions":
        if dataset == "nextqa":
            return {one.id: {"prediction": answer, "answer": one.choice} for one, answer in pairs}
        return {one.id: answer for one, answer in pairs}
    if dataset.startswith("tvqa"):
        return {one.id: answer or "" for one, answer in pairs}
    dialogs = []
    for one, answer in pairs:
        turns = [*one.turns[:-1], (one.turns[-1][0], answer or "")]
        listed = [{"question": question, "answer": said} for question, said in turns]
        dialogs.append({"image_id": one.video, "dialog": listed})
    return {"dialogs": dialogs}


def _examples(
    table: Table, answers: list[Any], others: dict[str, list[Any]], priors: controls.Priors
) -> Iterator[Example]:
    for row, record in enumerate(table):
        make: Any = dialogue_example if isinstance(record, Dialogue) else question_example
        blinded = priors(record) | {name: given[row] for name, given in others.items()}
        yield make(record, answers[row]) | {"controls": blinded}


def evaluate(loop: Loop, splits: Splits, split: str) -> dict[str, Any] | None:
    """The split's entry in results.json, in the leading process."""
    table, videos, folder = splits.scored[split], loop.videos, loop.folder
    present, facts = splits.has_video(table), table.attributes
    answers = predict(loop, table, present, videos, f"Predicting {split}")
    others = {}
    if videos and facts["labelled"] and loop.settings.eval.controls:
        names = table.take(present).columns["video"].used()
        wrong = {
            "swapped_video": controls.swapped_video(videos, names, splits.available or ()),
            "shuffled_frames": controls.shuffled_frames(videos),
        }
        others = {name: predict(loop, table, present, how, name) for name, how in wrong.items()}
    if not loop.team.leads:
        return None

    write_json(folder.predictions_file(split), _official_layout(splits.dataset, table, answers))
    priors = controls.Priors(splits.train)
    with replacing(folder.examples_file(split)) as scratch, scratch.open("w") as file:
        file.writelines(json.dumps(one) + "\n" for one in _examples(table, answers, others, priors))
    coverage = {"predicted": int(present.sum()), "missing_video": int((~present).sum())}
    examples = folder.lines(folder.examples_file(split))
    if not facts["labelled"]:
        scores: dict[str, Any] = {"examples": len(table), "metrics": {}, "controls": {}}
    elif facts["kind"] == "dialogues":
        scores = score_dialogues(list(examples), facts.get("stop_words", avsd.STOP_WORDS["dstc8"]))
    else:
        scores = score_questions(examples)
        if not priors.choices:
            unseen = table.columns["answer"].map(
                lambda a: canonical_answer(a or "") not in priors.answers, bool
            )
            coverage["unseen_answers"] = int(unseen.sum())
    source = {
        "file": facts["source"]["name"],
        "edition": facts.get("edition"),
        # Runs with the same digest were scored on the same examples.
        "digest": digest([facts["source"]["fingerprint"], table.columns["id"].used()]),
    }
    return {"split": split, **scores, "coverage": coverage, "source": source}
