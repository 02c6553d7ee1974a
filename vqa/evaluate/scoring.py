"""Writing the predictions of a split to its run's folder, and scoring them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vqa.common.console import say, warn
from vqa.common.files import digest, replacing, write_json
from vqa.datasets.benchmarks import avsd, benchmark, layout_of
from vqa.datasets.records import Dialogue, canonical_answer
from vqa.evaluate.priors import Priors
from vqa.metrics.accuracy import Example, question_example, score_questions
from vqa.metrics.captions import dialogue_example, score_dialogues
from vqa.metrics.prediction import Prediction
from vqa.stores.features.tables import Table
from vqa.stores.runs.examples import content_digest
from vqa.stores.runs.folders import ScoredFolder
from vqa.stores.runs.manifests import ScoredSource, Scores


@dataclass(frozen=True, kw_only=True)
class PredictedSplit:
    folder: ScoredFolder
    dataset: str
    split: str
    table: Table
    predictions: list[Prediction]  # one for each record of the table
    controls: dict[str, list[Prediction]]  # the same under each control, by its name
    priors: Priors | None  # None if the run's training records cannot be found
    records_with_video: int
    videos_digest: str | None  # of the video files behind the features
    features_digest: str
    reply_tokens: str | None  # a digest of how the model cuts replies into tokens

    def _examples(
        self, table: Table, predictions: list[Prediction], others: dict[str, list[Prediction]]
    ) -> Iterator[Example]:
        for row, record in enumerate(table):
            make: Any = dialogue_example if isinstance(record, Dialogue) else question_example
            blinded = self.priors(record) if self.priors else {}
            blinded |= {name: given[row].answer for name, given in others.items()}
            answer, loss = predictions[row].answer, predictions[row].reply_loss
            example = make(record, answer) | {"controls": blinded}
            if loss is not None and example["references"]:
                by_control = {
                    name: other.nats
                    for name, given in others.items()
                    if (other := given[row].reply_loss)
                }
                example["reply_loss"] = {**loss._asdict(), "controls": by_control}
            yield example

    def _score(self, split: str, layout: str | None) -> Scores:
        table, priors = self.table, self.priors
        facts, predicted = table.attributes, self.records_with_video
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
                scores["reply_tokens"] = self.reply_tokens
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
            videos=self.videos_digest,
            features=self.features_digest,
        )
        return Scores(split=split, **scores, coverage=coverage, source=source)

    def write_and_score(self) -> Scores:
        split, table, predictions, others = self.split, self.table, self.predictions, self.controls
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


def say_scores(folder: ScoredFolder) -> None:
    for note in folder.results().notes:
        warn(f"Note: {note}.")
    for scores in folder.results().splits:
        headlines = "accuracy", "cider", "exact_match", "reply_loss"
        names = [name for name in headlines if name in scores.metrics]
        shown = ", ".join(f"{name} {scores.metrics[name]:.3f}" for name in names)
        where = f"unlabelled; predictions are in {folder.predictions_file(scores.split)}"
        say(f"{scores.split} ({scores.examples:,}): {shown or where}")
