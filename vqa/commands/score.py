"""`vqa score`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vqa.commands.flags import (
    Columns,
    Json,
)
from vqa.console import print_json, warn


class Edition(StrEnum):
    dstc7 = "dstc7"
    dstc8 = "dstc8"
    dstc10 = "dstc10"


def score(
    predictions: Annotated[Path, Argument(help="Any model's predictions; see docs/report.md.")],
    references: Annotated[Path, Option(metavar="FILE", help="The benchmark's labelled file.")],
    edition: Annotated[
        Edition | None,
        Option(case_sensitive=False, help="AVSD's stop words. Default: by file name."),
    ] = None,
    split: Annotated[str | None, Option(help="For a file with several. Default: test.")] = None,
    column: Columns = None,
    as_json: Json = False,
) -> None:
    """Score predictions as the benchmark does.

    \b
    Example:
      vqa score output.json --references test_set4DSTC7-AVSD_multiref.json
    """
    from vqa.datasets.layouts import parse_columns
    from vqa.evaluate.outside import score
    from vqa.report import formats, sheets

    result = score(
        predictions, references, edition=edition, split=split, columns=parse_columns(column or ())
    )
    if as_json:
        for note in result.get("scorer", {}).get("notes", ()):
            warn(note)
        print_json(result)
    else:
        formats.show(
            sheets.scores(f"{result['dataset']}, {result['examples']:,} examples", [result])
        )
