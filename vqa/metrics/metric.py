"""What a row of the table of metrics says about its metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vqa.stores.runs.manifests import RecordKind

NOT_AVAILABLE = "n/a"


@dataclass(frozen=True)
class NumberFormat:
    """How a metric's values and intervals are written in tables."""

    decimals: int = 4
    interval_decimals: int = 3
    percent: bool = False  # whether a value of 0.5 is written as 50%

    def value(self, value: float | None, *, signed: bool = False) -> str:
        """Format a value, as in "53.24%" or "0.9991". `signed` puts "+" before a positive one."""
        if value is None:
            return NOT_AVAILABLE
        sign = "+" if signed else ""
        if self.percent:
            return f"{100 * value:{sign}.{self.decimals}f}%"
        return f"{value:{sign}.{self.decimals}f}"

    def interval(self, bounds: Sequence[float] | None) -> str:
        """Format the two ends of an interval, as in "51.0 to 55.4"."""
        if not bounds:
            return NOT_AVAILABLE
        scale = 100 if self.percent else 1
        return " to ".join(f"{scale * bound:.{self.interval_decimals}f}" for bound in bounds)


DECIMAL = NumberFormat()
PERCENT = NumberFormat(decimals=2, interval_decimals=1, percent=True)


class PairedFields(NamedTuple):
    """The fields of `Scores` that a metric fills if it is tested against each control."""

    by_video: str  # each video's sum and count
    against: str  # the paired test against each control
    digest: str  # Two runs' values can be compared only if this field is the same in both.


class Headline(NamedTuple):
    """What the HTML page needs of a headline metric to compare runs example by example."""

    judge: str  # "module:function"; it takes a ScoringInput for each run and returns a Judgement
    rule: str = ""  # tells the reader when an answer counts as right, if that is not obvious


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A row of the table of metrics. The first four fields are enough for most metrics."""

    key: str  # its name in JSON and CSV
    heading: str  # its name in tables and sentences
    records: tuple["RecordKind", ...]
    # "module:function", imported on first use. The function takes a ScoringInput and returns
    # Measurements. If several rows name the same function, it is called once.
    compute: str
    higher_is_better: bool = True
    format: NumberFormat = DECIMAL
    explanation: str = ""  # sentences to print under its table

    # Each kind of record has one headline metric, by which runs are ranked and tested.
    headline: Headline | None = None
    in_main_table: bool = False  # whether it is in the report's first table, or in the second
    # A minor metric has only its value in the report's tables. Any other also has its interval,
    # a table of controls, a column in ablation tables and a place in the line after training.
    minor: bool = False
    paired: PairedFields | None = None  # It then has a table of paired tests to itself instead.
    counts_exact_answers: bool = False  # whether 1 means that every prediction equals its label
    needs_java: bool = False  # whether its value is None on a machine without Java

    @property
    def title(self) -> str:
        """The heading with a capital first letter, to begin a title or a sentence."""
        if not self.heading.islower():  # A name such as mIoU keeps its case.
            return self.heading
        return self.heading[0].upper() + self.heading[1:]

    def merit(self, value: float) -> float:
        """Return the value, negated if lower is better, so that greater always means better."""
        return value if self.higher_is_better else -value
