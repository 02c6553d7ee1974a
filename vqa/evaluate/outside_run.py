"""`vqa score --save`: keeping another model's predictions as a run that reports can compare."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa import __version__
from vqa.common.errors import VqaError
from vqa.common.files import json_digest, lock_folder, sha256, write_json
from vqa.datasets.benchmarks import avsd, find_benchmark
from vqa.datasets.source import split_in_name
from vqa.evaluate.references import References
from vqa.evaluate.scoring_request import ScoringRequest
from vqa.stores.runs.examples import Example, content_digest, write_examples
from vqa.stores.runs.folders import OutsideFolder, write_with_checksum
from vqa.stores.runs.manifests import RUN_FORMAT, OutsideManifest, Results, ScoredSource, Scores


def _is_writable(folder: OutsideFolder) -> bool:
    """Return whether the folder is new, is empty, or holds a save that was interrupted."""
    if folder.is_outside():
        return not folder.finished
    return not folder.path.is_file() and not any(folder.path.glob("[!.]*"))


@dataclass(frozen=True)
class OutsideRun:
    """The scored predictions of a model that vqa did not train."""

    request: ScoringRequest
    references: References
    examples: list[Example]
    figures: dict[str, Any]  # as `score_split` returns them, with `coverage`

    def save(self, path: Path) -> None:
        """Write the run to a folder. Do nothing if that folder already holds this very run."""
        folder = OutsideFolder(path)
        scores = self._scores()
        manifest = self._manifest(path.resolve().name, scores.source.content)
        if folder.is_outside() and folder.finished and folder.manifest() == manifest:
            return
        if not _is_writable(folder):
            raise VqaError(f"{path} holds other work, and is left as it is. Choose another --save.")
        with lock_folder(path, f"Another job is writing {path}. Choose another --save."):
            write_with_checksum(folder.manifest_file, manifest)
            self._write_results(folder, scores)

    def _scores(self) -> Scores:
        """Return the scores, with a description of the test set that lets reports compare runs."""
        references_path = self.request.references
        content = content_digest(self.examples, self.figures.get("scorer", {}).get("stop_words"))
        source = ScoredSource(
            file=references_path.name,
            edition=self.request.edition or avsd.edition_of(references_path),
            digest=content,
            content=content,
            benchmark=self.references.benchmark,
            records=len(self.examples),
            subset=self.references.subset,
        )
        split = self.references.split or split_in_name(references_path) or "test"
        return Scores(split=split, **self.figures, source=source)

    def _manifest(self, model_name: str, test_set_digest: str) -> OutsideManifest:
        """Describe the run, with a hash of every input that decided its scores."""
        request = self.request
        control_hashes = [
            f"{control} {sha256(path)}" for control, path in sorted(request.controls.items())
        ]
        columns = [
            f"{role}={column}"
            for role, column in sorted(request.prediction_columns.items())
            if role != "prediction"
        ]
        gold_evidence = [record.gold_evidence for record in self.references.records]
        evidence_digests = [json_digest(gold_evidence)] if any(gold_evidence) else []
        predictions_hash = sha256(request.predictions)
        return OutsideManifest(
            vqa_run_version=RUN_FORMAT,
            vqa_version=__version__,
            outside=request.predictions.name,
            model=model_name,
            dataset=self.references.dataset,
            records=self.references.record_kind,
            match=request.match_rules,
            inputs=[
                test_set_digest,
                predictions_hash,
                *control_hashes,
                request.column or "",
                *columns,
                *evidence_digests,
            ],
        )

    def _write_results(self, folder: OutsideFolder, scores: Scores) -> None:
        """Write the predictions, the examples, and last results.json, which finishes the run."""
        references = self.references
        predictions_file = folder.predictions_file(scores.split)
        to_submission = find_benchmark(references.benchmark, references.record_kind).submission
        answers = (example["prediction"] for example in self.examples)
        write_json(predictions_file, to_submission(zip(references.records, answers, strict=True)))
        write_examples(folder, scores.split, self.examples)
        hashes = folder.hashes([predictions_file, folder.examples_file(scores.split)])
        write_with_checksum(
            folder.results_file, Results(training=None, splits=[scores], files=hashes)
        )
