"""`vqa report --examples`: a flat table with a row for each run and question."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vqa.common.console import working
from vqa.common.files import atomic_write
from vqa.metrics.accuracy import is_correct
from vqa.report.answer_checks import score_replies
from vqa.report.controls import in_table_order
from vqa.report.formats import spreadsheet_text
from vqa.report.local_paths import PathShortener
from vqa.report.output_files import check_output_path
from vqa.report.result import Result
from vqa.stores.runs.examples import Answer, Example, answer_text, has_label, read_examples

_ROWS_PER_BATCH = 20_000
_LIST_SEPARATOR = " | "
_COLUMNS = {
    **dict.fromkeys(["run", "model", "dataset", "split"], pa.string()),
    "seed": pa.int64(),
    **dict.fromkeys(["id", "video"], pa.string()),
    **dict.fromkeys(["start", "end"], pa.float64()),
    **dict.fromkeys(["type", "question", "options", "answer", "prediction", "reply"], pa.string()),
    "correct": pa.bool_(),
    **dict.fromkeys(["score", "confidence", "evidence_start", "evidence_end"], pa.float64()),
    "gold_evidence": pa.string(),
}

Row = dict[str, Any]


def _is_example_table(path: Path) -> bool:
    """Return whether a file begins with this table's columns."""
    if path.suffix.lower() == ".csv":
        header = ",".join(_COLUMNS).encode()
        with path.open("rb") as file:
            return file.read(len(header)) == header
    try:
        return pq.read_schema(path).names[: len(_COLUMNS)] == list(_COLUMNS)
    except pa.ArrowException:
        return False


def check_table_path(path: Path) -> None:
    check_output_path(
        path, flag="--examples", suffixes=(".csv", ".parquet"), is_ours=_is_example_table
    )


def _control_names(result: Result) -> list[str]:
    """Return the controls whose answers a result's examples hold."""
    first_example = next(read_examples(result.folder, result.scores.split), None)
    return list(first_example.get("controls", {})) if first_example else []


def _tag_names(result: Result) -> list[str]:
    """Return the tags by which a result's questions are grouped, other than their type."""
    return [name for name in result.scores.breakdown or {} if name not in ("type", "answer_word")]


def _columns(results: Sequence[Result]) -> dict[str, pa.DataType]:
    """Return the fixed columns, and then those for the tags and controls that any result has."""
    columns = dict(_COLUMNS)
    for result in results:
        columns |= {f"tag_{name}": pa.string() for name in _tag_names(result)}
    record_kinds = {result.records for result in results}
    for control in in_table_order(name for result in results for name in _control_names(result)):
        columns[f"{control}_prediction"] = pa.string()
        if "questions" in record_kinds:
            columns[f"{control}_correct"] = pa.bool_()
        if "dialogues" in record_kinds:
            columns[f"{control}_score"] = pa.float64()
    return columns


def _join(texts: Iterable[object]) -> str | None:
    return _LIST_SEPARATOR.join(map(str, texts)) or None


def _right_answers(example: Example) -> list[str | None]:
    if "references" in example:
        return list(example["references"])
    answers = [example["answer"], *example.get("other_answers", ())]
    return [answer_text(example, answer) for answer in answers if answer is not None]


def _answers_by_prefix(example: Example) -> dict[str, Answer]:
    """Return the model's answer and each control's, by the prefix of their columns."""
    controls = {f"{name}_": answer for name, answer in example.get("controls", {}).items()}
    return {"": example["prediction"], **controls}


def _describe(example: Example) -> Row:
    """Return the cells that come from an example alone. Only a labelled question has `correct`."""
    tags = example.get("tags", {})
    video = PurePath(example["video"])
    evidence_start, evidence_end = example.get("evidence") or (None, None)
    gold_evidence = example.get("gold_evidence")
    row = {
        "id": example["id"],
        "video": video.name if video.is_absolute() else example["video"],
        "start": example.get("start"),
        "end": example.get("end"),
        "type": _join(tags.get("type", ())),
        "question": example["question"],
        "options": _join(example.get("options", ())),
        "answer": _join(_right_answers(example)),
        "reply": str(example.get("reply") or example.get("said") or "") or None,
        "confidence": example.get("confidence"),
        "evidence_start": evidence_start,
        "evidence_end": evidence_end,
        "gold_evidence": json.dumps(gold_evidence) if gold_evidence else None,
        **{f"tag_{name}": str(value) for name, value in tags.items()},
    }
    can_be_right = "references" not in example and has_label(example)
    for prefix, answer in _answers_by_prefix(example).items():
        row[f"{prefix}prediction"] = answer_text(example, answer)
        if can_be_right:
            row[f"{prefix}correct"] = is_correct(example, answer)
    return row


def _dialogue_scores(result: Result) -> Iterator[Row]:
    """Yield the score of each labelled dialogue's reply, and of its reply under each control."""
    controls = _control_names(result)
    columns = ["score", *(f"{control}_score" for control in controls)]
    for scores in score_replies(result, controls).T:
        yield {
            column: round(float(score), 6) for column, score in zip(columns, scores, strict=True)
        }


def _rows(result: Result, paths: PathShortener) -> Iterator[Row]:
    run_cells = {
        "run": paths.shorten(result.label),
        "model": paths.shorten(result.model),
        "dataset": result.dataset,
        "split": result.scores.split,
        "seed": result.seed,
    }
    dialogue_scores = _dialogue_scores(result)  # Nothing is scored until the first is asked for.
    for example in read_examples(result.folder, result.scores.split):
        scores = next(dialogue_scores) if example.get("references") else {}
        yield run_cells | _describe(example) | scores


def _batches(results: Sequence[Result], paths: PathShortener) -> Iterator[list[Row]]:
    """Yield every result's rows, a limited number at a time."""
    for result in results:
        rows = _rows(result, paths)
        while batch := list(islice(rows, _ROWS_PER_BATCH)):
            yield batch


def _csv_cell(value: Any) -> Any:
    """Write true and false as 1 and 0, which a spreadsheet can average."""
    if isinstance(value, bool):
        return int(value)
    return spreadsheet_text(value) if isinstance(value, str) else value


def _write_csv(path: Path, columns: Iterable[str], batches: Iterable[list[Row]]) -> None:
    names = list(columns)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_csv_cell, names))
        for batch in batches:
            writer.writerows([_csv_cell(row.get(name)) for name in names] for row in batch)


def _parquet_cell(value: Any) -> Any:
    """Escape what UTF-8 cannot hold, such as the stray bytes of a file's name."""
    return value.encode(errors="backslashreplace") if isinstance(value, str) else value


def _write_parquet(
    path: Path, columns: Mapping[str, pa.DataType], batches: Iterable[list[Row]]
) -> None:
    schema = pa.schema(columns)
    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            cells = {name: [_parquet_cell(row.get(name)) for row in batch] for name in columns}
            writer.write_table(pa.table(cells, schema))


def write_example_table(path: Path, results: Sequence[Result]) -> None:
    """Write every example of every result as CSV or as Parquet, by the path's suffix."""
    check_table_path(path)
    write = _write_csv if path.suffix.lower() == ".csv" else _write_parquet
    with working("Writing the examples"), atomic_write(path) as temporary_path:
        write(temporary_path, _columns(results), _batches(results, PathShortener(results)))
