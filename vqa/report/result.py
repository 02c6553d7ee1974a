"""One row of the report: the scores of a run or an evaluation on one split."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from vqa.metrics.metric import Metric, PairedFields
from vqa.metrics.resampling import PairedTest, SumsByVideo
from vqa.metrics.table import METRICS, headline_for
from vqa.stores.runs.folders import Folder
from vqa.stores.runs.manifests import RecordKind, Scores, Sections, Training


class Comparison(PairedTest):
    """A paired test of one result minus another, or minus one of its controls."""

    run: str  # the other result's label, or a control's key
    metric: str
    differences: NotRequired[list[str]]  # in how the two were trained


class SeedSummary(TypedDict):
    """The runs that differ only in their seed, and each metric's mean and standard deviation."""

    runs: list[str]
    mean: dict[str, float]
    sd: dict[str, float | None]


class Collapse(TypedDict):
    """The few answers that a model gives to most questions."""

    answers: list[str]
    given: int  # how many questions got one of them
    right: int  # how many have one of them as their right answer
    total: int


class Reordering(NamedTuple):
    """How a result's questions match those of another, which has them in another order."""

    test_set: str  # the other result's
    rows: np.ndarray  # for each of the other's labelled questions, its position among this one's


@dataclass(kw_only=True, eq=False)
class Result:
    run: str  # the run's folder
    evaluation: str | None = None  # the name of the evaluation, if `vqa predict` made the scores
    given_name: str | None = None  # from --label
    shares_name: bool = False  # whether other seeds on its test set were given the same name
    dataset: str
    model: str
    records: RecordKind
    blind: bool = False
    notes: list[str] = field(default_factory=list)
    seed: int | None = None
    scores: Scores
    protocol: dict[str, Any]
    training: Training | None = None  # None for predictions that `vqa score --save` kept
    family: str  # a digest that is the same for runs that differ only in their seed

    # These are filled in by `collect`, which compares the result with the others.
    published: dict[str, Any] | None = None
    against_second: Comparison | None = None
    against_blind: Comparison | None = None
    against_first: Comparison | None = None
    seeds: SeedSummary | None = None
    # By control: the tests against a swapped video, each swapped feature set, and no video.
    against_controls: dict[str, Comparison] = field(default_factory=dict)
    collapse: Collapse | None = None

    # These are not in the JSON.
    folder: Folder
    store: str | None = None
    reordering: Reordering | None = None
    feature_kinds: dict[str, str] = field(default_factory=dict)  # by the name of the set
    blind_run: "Result | None" = field(default=None, repr=False)
    family_ignoring_features: str  # as `family`, whichever features the runs read
    settings: Sections = field(default_factory=dict)  # without the seed and the job's resources
    origin: dict[str, Any] = field(default_factory=dict)  # training files, code and preset version
    data_digest: str = ""  # of the files that it trained and validated on
    vocabulary_digest: str = ""

    @property
    def label(self) -> str:
        """The result's name in tables: the name given to it, or else RUN or RUN:EVALUATION."""
        if self.given_name:
            return f"{self.given_name} (seed {self.seed})" if self.shares_name else self.given_name
        return self.run if self.evaluation is None else f"{self.run}:{self.evaluation}"

    @property
    def metrics(self) -> dict[str, float | None]:
        """Each metric's value. It is empty for an unlabelled split."""
        return self.scores.metrics

    @property
    def headline(self) -> Metric:
        return headline_for(self.records)

    @property
    def headline_value(self) -> float:
        """The score by which a labelled result is ranked."""
        value = self.metrics[self.headline.key]
        assert value is not None
        return value

    @property
    def dataset_title(self) -> str:
        """The data set's name for a reader. Dialogues that only have AVSD's layout are not AVSD."""
        source = self.scores.source
        is_avsd_file = source.edition or re.search("avsd|dstc", source.file, re.IGNORECASE)
        return "dialogues" if self.dataset == "avsd" and not is_avsd_file else self.dataset

    @property
    def validation(self) -> dict[str, float]:
        """The validation score that chose the checkpoint. It is empty if vqa did not train."""
        return self.training.validation if self.training else {}

    @property
    def test_set(self) -> str:
        """A digest that is the same for results on the same questions and right answers."""
        return self.reordering.test_set if self.reordering else self.scores.source.content

    @property
    def by_video(self) -> SumsByVideo:
        """Each video's sum of the headline metric, and its number of examples."""
        return self.scores.by_video or {}

    @property
    def missing_video_count(self) -> int:
        """The number of examples that could not be predicted, as their video was missing."""
        return self.scores.coverage["missing_video"]

    @property
    def shared_video_count(self) -> int | None:
        """The number of videos that splits share, or None unless the run was told to keep them."""
        if self.protocol.get("shared_videos") != "keep":
            return None
        return self.protocol["shared_video_count"]

    @property
    def read_speech(self) -> bool:
        """Whether the model was given what is said in the videos."""
        return not self.blind and "speech" in self.feature_kinds.values()

    @property
    def predictions_file(self) -> str:
        return str(self.folder.predictions_file(self.scores.split))

    def paired_sums(self, fields: PairedFields) -> SumsByVideo:
        """Return each video's sum and count for a metric that is tested against the controls."""
        return getattr(self.scores, fields.by_video) or {}

    def to_json(self) -> dict[str, Any]:
        """Return the object that `vqa report --json` prints for this result."""
        sums_by_video = {metric.paired.by_video for metric in METRICS if metric.paired}
        evaluation = {} if self.evaluation is None else {"evaluation": self.evaluation}
        comparisons = {
            "against_second": self.against_second,
            "against_blind": self.against_blind,
            "seeds": self.seeds,
            "against_first": self.against_first,
            "against_controls": self.against_controls or None,
            "collapse": self.collapse,
        }
        return {
            "run": self.run,
            **evaluation,
            **({"label": self.given_name} if self.given_name else {}),
            "dataset": self.dataset,
            "model": self.model,
            "records": self.records,
            "blind": self.blind,
            "notes": self.notes,
            "seed": self.seed,
            **self.scores.model_dump(exclude_unset=True, exclude={"by_video", *sums_by_video}),
            "source": self.scores.source.model_dump(),  # with the fields that were left unset
            "predictions": self.predictions_file,
            "validation": self.validation,
            "protocol": self.protocol,
            "training": self.training.model_dump(exclude={"validation"}) if self.training else None,
            "family": self.family,
            "published": self.published,
            **{key: value for key, value in comparisons.items() if value is not None},
        }
