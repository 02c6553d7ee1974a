"""What the report computes again from a run's examples, in place of what the run stored."""

from pkgutil import resolve_name

from vqa.metrics import java
from vqa.metrics.measurements import ScoringInput
from vqa.metrics.resampling import MIN_VIDEOS
from vqa.metrics.scoring import score_split
from vqa.metrics.table import metrics_in
from vqa.stores.runs.examples import read_examples
from vqa.stores.runs.folders import Folder, has_examples
from vqa.stores.runs.manifests import Scores


def with_official_scores(folder: Folder, records: str, scores: Scores) -> Scores:
    """Score the split again if it was scored without Java and this machine has Java."""
    lacks_java_metrics = any(
        metric.needs_java and scores.metrics[metric.key] is None
        for metric in metrics_in(scores.metrics)
    )
    if not lacks_java_metrics or not java.installed() or not has_examples(folder):
        return scores
    examples = ScoringInput(
        lambda: read_examples(folder, scores.split),
        stop_words=(scores.scorer or {}).get("stop_words", ()),
        reply_tokens=scores.reply_tokens,
    )
    return scores.model_copy(update=score_split(records, examples))


def renew_intervals(folder: Folder, scores: Scores) -> None:
    """Apply today's rules to the intervals and tests that a run stored. Its scores stay."""
    if scores.intervals and len(scores.by_video or {}) < MIN_VIDEOS:
        scores.intervals = dict.fromkeys(scores.intervals)
    for metric in metrics_in(scores.metrics):
        if metric.paired:
            examples = ScoringInput(lambda: read_examples(folder, scores.split))
            measured = resolve_name(metric.compute)(examples)
            tests = measured.other_fields.get(metric.paired.against, {})
            setattr(scores, metric.paired.against, tests)
