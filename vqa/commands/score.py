"""`vqa score`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from vqa.commands.flags import Json, SkipBadRows, Unlabelled
from vqa.common.console import print_json, warn, working
from vqa.common.errors import VqaError


class Edition(StrEnum):
    dstc7 = "dstc7"
    dstc8 = "dstc8"
    dstc10 = "dstc10"


class Match(StrEnum):
    exact = "exact"
    relaxed = "relaxed"


def _parse_controls(flag_values: list[str]) -> dict[str, Path]:
    """Turn each NAME=FILE of --control into a control's name and its file of predictions."""
    controls = {}
    for flag_value in flag_values:
        name, _, path = flag_value.partition("=")
        name = name.strip().lower().replace("-", "_")
        if not path or name in controls:
            raise VqaError(
                "--control is NAME=FILE, as in blind=blind.json. Use each name only once."
            )
        controls[name] = Path(path).expanduser()
    return controls


def _show_tables(result: dict[str, Any], match: Match) -> None:
    """Print the result of scoring a file of predictions, in the tables that `vqa report` uses."""
    from vqa.report import formats
    from vqa.report.score_sheets import ScoredRun, score_sheets
    from vqa.stores.runs.manifests import Scores

    title_parts = [result["dataset"], result["split"], f"{result['examples']:,} examples"]
    if match is not Match.exact:
        title_parts.append(f"answer matching: {result['protocol']['match']}")
    title = ", ".join(part for part in title_parts if part)
    # `model_construct` skips pydantic's checks, which require fields that only a saved run has.
    scores = Scores.model_construct(**result)
    scored_run = ScoredRun(result["run"], scores, validation={})
    formats.show(score_sheets(title, [scored_run]))


def score(
    predictions: Annotated[Path, Argument(help="Any model's predictions; see docs/report.md.")],
    references: Annotated[Path, Option(metavar="FILE", help="The benchmark's labelled file.")],
    evidence: Annotated[
        Path | None,
        Option(metavar="FILE", help="Gold evidence in NExT-GQA's layout, such as gsub_val.json."),
    ] = None,
    edition: Annotated[
        Edition | None,
        Option(
            case_sensitive=False,
            help="Which AVSD challenge's stop words to use. Default: from the references.",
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
    skip_bad_rows: SkipBadRows = False,
    match: Annotated[
        Match,
        Option(
            case_sensitive=False,
            help="relaxed reads the answer out of a sentence. exact is for protocols that demand "
            "it.",
        ),
    ] = Match.relaxed,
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
      vqa score llava.jsonl --references test.csv --save runs/llava
      vqa score grounded.json --references val.csv --evidence gsub_val.json
      vqa score output.json --references test_set4DSTC7-AVSD_multiref.json
    """
    from vqa.datasets.column_names import ROLES
    from vqa.datasets.files.rows import first_present
    from vqa.datasets.layouts import parse_columns
    from vqa.datasets.read_options import ReadOptions, normalise_placeholders
    from vqa.evaluate import outside
    from vqa.evaluate.predictions import FIRST_OPTION_NUMBERS, PREDICTION_ROLES
    from vqa.evaluate.scoring_request import ScoringRequest

    # --column names the columns of both files. ROLES are those that apply to the references.
    columns = parse_columns(column or (), (*ROLES, *PREDICTION_ROLES))
    reference_columns = {role: path for role, path in columns.items() if role in ROLES}
    # prediction_from_0 and prediction_from_1 also name the column of predictions.
    prediction_role = first_present(columns, ("prediction", *FIRST_OPTION_NUMBERS))
    request = ScoringRequest(
        predictions=predictions,
        references=references,
        edition=edition.value if edition else None,
        split=split,
        column=columns[prediction_role] if prediction_role else None,
        prediction_columns=columns,
        reading=ReadOptions(
            columns=reference_columns,
            unlabelled=normalise_placeholders(unlabelled or ()),
            skip_bad_rows=skip_bad_rows,
            evidence_files=(evidence,) if evidence else (),
        ),
        match=match.value,
        controls=_parse_controls(control or []),
        save=save,
    )
    with working(f"Scoring {predictions}"):
        result = outside.score(request)
    if as_json:
        for note in result.get("scorer", {}).get("notes", ()):
            warn(note)
        print_json(result)
    else:
        _show_tables(result, match)
    if save:
        warn(f"Saved as the run {save}. `vqa report` compares it with other runs.")
