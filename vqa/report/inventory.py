"""Lays out the summary of a store as the tables that `vqa store info` prints."""

from collections.abc import Iterator, Mapping

from vqa.common.console import format_bytes, format_count
from vqa.report.sheet import Sheet
from vqa.stores.features.audit import SetSummary, StoreSummary


def _video_counts_sheet(summary: StoreSummary) -> Sheet:
    """Return the table that counts the store's videos by their state."""
    title = f"Videos in {summary['store']} (store format {summary['format_version']})"
    counts = [summary["done"], summary["failed"], summary["pending"], summary["inputs"]]
    header = ["done", "failed", "pending", "total"]
    return Sheet(title=title, header=header, rows=[[f"{count:,}" for count in counts]], labels=0)


def _recipe_rows(summary: SetSummary) -> list[list[str]]:
    """Return a [setting, value] row for each setting of a recipe, except the download sources."""
    return [[key, str(value)] for key, value in summary["recipe"].items() if key != "sources"]


def _format_counts(counts: Mapping[str, int]) -> str:
    """Format counts as in "fp32 (1,200), bf16 (30)"."""
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _feature_set_sheet(name: str, summary: SetSummary) -> Sheet:
    """Return the table of a feature set's recipe, with its video counts and size in the title."""
    totals = [format_count(summary["videos"], "video")]
    if silent_count := summary.get("without_sound_track"):
        totals.append(f"{silent_count:,} without a sound track")
    if wordless_count := summary.get("without_lines"):
        totals.append(f"{wordless_count:,} without speech")
    if summary["failed"]:
        totals.append(f"{summary['failed']:,} failed")
    if summary["pending"]:
        totals.append(f"{summary['pending']:,} pending")
    totals.append(format_bytes(summary["bytes"]))
    rows = [
        *_recipe_rows(summary),
        ["precision", _format_counts(summary["precision"])],
        ["decoder", _format_counts(summary["decoder"])],
    ]
    return Sheet(
        title=f"Feature set {name}: {', '.join(totals)}",
        header=["setting", "value"],
        rows=rows,
        labels=2,
    )


def _parses_sheet(summary: SetSummary) -> Sheet:
    """Return the table of the parser's recipe, with the number of parsed texts in the title."""
    texts = format_count(summary["texts"], "text")
    title = f"Dependency parses: {texts}, {format_bytes(summary['bytes'])}"
    return Sheet(title=title, header=["setting", "value"], rows=_recipe_rows(summary), labels=2)


def _datasets_sheet(summary: StoreSummary) -> Sheet:
    """Return the table with a row of counts for each split of each data set."""
    rows = []
    for dataset, splits in summary["datasets"].items():
        for split, attributes in splits.items():
            counts = [attributes["records"], attributes["labelled"], attributes["videos"]]
            rows.append([dataset, split, attributes["kind"], *(f"{count:,}" for count in counts)])
    header = ["data set", "split", "type", "records", "with answers", "videos"]
    return Sheet(title="Data sets", header=header, rows=rows, labels=3)


def sheets(summary: StoreSummary) -> Iterator[Sheet]:
    """Yield the tables of `vqa store info`: videos, failures, feature sets, parses, data sets."""
    yield _video_counts_sheet(summary)
    if summary["failures"]:
        rows = [[video, reason] for video, reason in summary["failures"].items()]
        yield Sheet(title="Videos that failed", header=["video", "reason"], rows=rows, labels=2)
    for name, set_summary in summary["features"].items():
        if name == "parses":
            yield _parses_sheet(set_summary)
        else:
            yield _feature_set_sheet(name, set_summary)
    if summary["datasets"]:
        yield _datasets_sheet(summary)
