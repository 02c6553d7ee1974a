"""`vqa score`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vqa.commands.flags import (
    Json,
    Unlabelled,
)
from vqa.common.console import print_json, warn
from vqa.common.errors import VqaError


class Edition(StrEnum):
    dstc7 = "dstc7"
    dstc8 = "dstc8"
    dstc10 = "dstc10"


class Match(StrEnum):
    exact = "exact"
    relaxed = "relaxed"


def score(
    predictions: Annotated[Path, Argument(help="Any model's predictions; see docs/report.md.")],
    references: Annotated[Path, Option(metavar="FILE", help="The benchmark's labelled file.")],
    edition: Annotated[
        Edition | None,
        Option(
            case_sensitive=False,
            help="Which AVSD challenge's stop words to use. Default: from the file name.",
        ),
    ] = None,
    split: Annotated[
        str | None, Option(help="The split to score, if the file has several. Default: test.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=NAME", help="Say which column holds what, as in prediction=response."),
    ] = None,
    unlabelled: Unlabelled = None,
    match: Annotated[
        Match, Option(case_sensitive=False, help="relaxed finds the answer within a sentence.")
    ] = Match.exact,
    control: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=FILE",
            help="The model's predictions under a control, as in blind=FILE. May be repeated.",
        ),
    ] = None,
    save: Annotated[
        Path | None,
        Option(metavar="RUN", help="Save the scores as a run that `vqa report` can compare."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score predictions as the benchmark does.

    \b
    Examples:
      vqa score llava.jsonl --references test.csv --match relaxed --save runs/llava
      vqa score output.json --references test_set4DSTC7-AVSD_multiref.json
    """
    from vqa.datasets import own
    from vqa.datasets.layouts import parse_columns
    from vqa.datasets.reading import Reading, placeholders
    from vqa.evaluate import outside
    from vqa.report import formats, scores

    columns = parse_columns(column or (), (*own.ROLES, "prediction"))
    pairs = [one.partition("=") for one in control or ()]
    controls = {
        name.strip().lower().replace("-", "_"): Path(path).expanduser() for name, _, path in pairs
    }
    if not all(path for _, _, path in pairs) or len(controls) < len(pairs):
        raise VqaError(
            "--control is NAME=FILE, each with a name of its own, as in blind=blind.json."
        )
    request = outside.ScoringRequest(
        predictions=predictions,
        references=references,
        edition=edition and edition.value,
        split=split,
        column=columns.pop("prediction", None),
        reading=Reading(columns, unlabelled=placeholders(unlabelled or ())),
        match=match.value,
        controls=controls,
        save=save,
    )
    result = outside.score(request)
    if as_json:
        for note in result.get("scorer", {}).get("notes", ()):
            warn(note)
        print_json(result)
    else:
        where = ", ".join(filter(None, [result["dataset"], result["split"]]))
        rule = "" if match == Match.exact else f", match: {result['protocol']['match']}"
        formats.show(scores.sheets(f"{where}, {result['examples']:,} examples{rule}", [result]))
    if save:
        warn(f"Kept as {save}. See `vqa report`.")
