"""Predict a split with and without the right video, and write its predictions and scores."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vqa.common.console import Progress, say
from vqa.common.files import digest, replacing, write_json
from vqa.datasets.benchmarks import avsd, benchmark, layout_of
from vqa.datasets.records import Dialogue, canonical_answer
from vqa.evaluate import controls, journal
from vqa.metrics.accuracy import Example, content_digest, question_example, score_questions
from vqa.metrics.captions import dialogue_example, score_dialogues
from vqa.runtime import passes
from vqa.runtime.distributed_context import DistributedContext, autocast
from vqa.runtime.inputs import Inputs
from vqa.stores.features.tables import Table
from vqa.stores.runs.folders import ScoredFolder, write_sealed
from vqa.stores.runs.manifests import Results, ScoredSource, Scores, Training
from vqa.tasks.base import Task, Videos


class Prediction(NamedTuple):
    answer: Any
    nats: float | None = None  # the summed loss of a dialogue's true reply
    tokens: int | None = None  # of that reply


@dataclass(frozen=True)
class Evaluator:
    world: DistributedContext
    task: Task
    model: Any
    answerer: str  # the hashes of its weights and of any code of the user's
    priors: controls.Priors | None  # None where a run of format 1 has lost its training split
    dataset: str
    inputs: Inputs
    videos: Videos | None
    folder: ScoredFolder

    def _predict_batch(self, batch: Any, *, with_loss: bool) -> list[Prediction]:
        answers = self.task.predict(self.model, batch)
        if not with_loss:
            return list(map(Prediction, answers))
        losses = self.task.reply_losses(self.model, batch)
        return [Prediction(answer, *loss) for answer, loss in zip(answers, losses, strict=True)]

    def _predict(self, split: str, videos: Videos | None, label: str) -> list[Prediction]:
        """A prediction for each record. Its answer is None where it has no video."""
        world, task, whole = self.world, self.task, self.inputs.parts[split]
        rows = np.flatnonzero(self.inputs.has_video(whole))
        table, how = whole.take(rows), task.settings.eval
        decided_by = [self.answerer, how.model_dump(mode="json"), self.inputs.stamps([split])]
        key = digest([*decided_by, table.attributes["source"], split, label, Prediction._fields])
        kept = journal.Journal(self.folder.progress_folder, key, world.rank)
        plan = passes.plan(task, table, predicting=True) if len(table) else []
        done = world.gather(kept.read() if world.is_main else None)[0]
        if done and world.is_main:
            say(f"{label}: resuming after {len(done):,} of {len(plan):,} batches.")
        todo = [index for index in range(len(plan)) if index not in done][world.rank :: world.size]
        with_loss = bool(task.reply_tokens and table.attributes["labelled"])
        work, mine = partial(self._predict_batch, with_loss=with_loss), {}
        found = passes.over(
            world, task, table, videos, [plan[i] for i in todo], work, predicting=True
        )
        bar = Progress(label, len(todo), "batches", quiet=not world.is_main)
        with bar, autocast(world.device, how.eval_precision):
            for index, parts in zip(todo, found, strict=True):
                mine[index] = list(chain(*parts))
                kept.write(index, mine[index])
                bar.advance()
        predictions = [Prediction(None)] * len(whole)
        for index, given in chain(done.items(), *(share.items() for share in world.gather(mine))):
            for row, fields in zip(rows[plan[index]].tolist(), given, strict=True):
                predictions[row] = Prediction(*fields)
        return predictions

    def _controls(self, split: str) -> dict[str, list[Prediction]]:
        videos, inputs = self.videos, self.inputs
        if not (
            videos
            and inputs.parts[split].attributes["labelled"]
            and self.task.settings.eval.controls
        ):
            return {}
        names, wrong = inputs.videos([split]), dict[str, Videos]()
        if others := controls.stand_ins(names, inputs.available or ()):
            wrong["swapped_video"] = lambda name: videos(others[name])
        wrong["shuffled_frames"] = controls.shuffled_frames(videos)
        return {name: self._predict(split, how, name) for name, how in wrong.items()}

    def _examples(
        self, table: Table, predictions: list[Prediction], others: dict[str, list[Prediction]]
    ) -> Iterator[Example]:
        for row, record in enumerate(table):
            make: Any = dialogue_example if isinstance(record, Dialogue) else question_example
            blinded = self.priors(record) if self.priors else {}
            blinded |= {name: given[row].answer for name, given in others.items()}
            answer, nats, tokens = predictions[row]
            example = make(record, answer) | {"controls": blinded}
            if nats is not None and example["references"]:
                by_control = {name: given[row].nats for name, given in others.items()}
                example["reply_loss"] = {"nats": nats, "tokens": tokens, "controls": by_control}
            yield example

    def _score(self, split: str, layout: str | None) -> Scores:
        table, priors = self.inputs.parts[split], self.priors
        facts, predicted = table.attributes, int(self.inputs.has_video(table).sum())
        coverage = {"predicted": predicted, "missing_video": len(table) - predicted}
        if facts["labelled"] and (bare := int((~table.labelled()).sum())):
            coverage["unlabelled"] = bare
        if "start" in table.columns:
            coverage["spans"] = int(table.columns["start"].map(lambda s: s is not None, bool).sum())
        examples = self.folder.lines(self.folder.examples_file(split))
        if not facts["labelled"]:
            scores: dict[str, Any] = {"examples": len(table), "metrics": {}, "controls": {}}
        elif facts["kind"] == "dialogues":
            stop_words = facts.get("stop_words", avsd.STOP_WORDS["dstc8"])
            scores = score_dialogues(list(examples), stop_words)
            if "reply_loss" in scores["metrics"]:
                scores["reply_tokens"] = self.task.reply_tokens
        else:
            scores = score_questions(examples)
            if priors and not priors.choices:
                known, said = set(priors.answers), table.combined("answer", "other_answers")
                unseen = said.map(
                    lambda a: (
                        a[0] is not None
                        and not known & set(map(canonical_answer, [a[0], *(a[1] or ())]))
                    ),
                    bool,
                )
                coverage["unseen_answers"] = int(unseen.sum())
        source = ScoredSource(
            file=facts["source"]["name"],
            edition=facts.get("edition"),
            digest=digest([facts["source"]["fingerprint"], table.columns["id"].used()]),
            content=content_digest(
                self.folder.lines(self.folder.examples_file(split)),
                scores.get("scorer", {}).get("stop_words"),
            ),
            benchmark=layout,
            records=facts["records"],
            subset=facts.get("subset"),
            videos=self.inputs.files(split),
            features=digest(list(self.inputs.stamps([split]).values())),
        )
        return Scores(split=split, **scores, coverage=coverage, source=source)

    def _evaluate(self, split: str) -> Scores | None:
        table = self.inputs.parts[split]
        self.task.prepare(table, predicting=True)
        predictions = self._predict(split, self.videos, f"Predicting {split}")
        others = self._controls(split)
        if not self.world.is_main:
            return None
        layout = layout_of(self.dataset, table.attributes)
        submission = benchmark(layout, table.attributes["kind"]).submission
        answers = (prediction.answer for prediction in predictions)
        write_json(
            self.folder.predictions_file(split), submission(zip(table, answers, strict=True))
        )
        with replacing(self.folder.examples_file(split)) as scratch, scratch.open("w") as file:
            file.writelines(
                json.dumps(one) + "\n" for one in self._examples(table, predictions, others)
            )
        return self._score(split, layout)

    def run(self, splits: list[str], training: Training | None, *others: Path) -> None:
        """Finish the folder. `others` are more files of it, whose hashes its results keep."""
        self.model.eval()
        folder, scores = self.folder, list(filter(None, map(self._evaluate, splits)))
        if self.world.is_main:
            files = [*map(folder.predictions_file, splits), *map(folder.examples_file, splits)]
            results = Results(
                notes=self.task.remarks(self.model),
                training=training,
                splits=scores,
                files=folder.hashes([*files, *others]),
            )
            write_sealed(folder.results_file, results)
            journal.clear(folder.progress_folder)
        self.world.any(False)  # No process goes on before the folder is finished.
