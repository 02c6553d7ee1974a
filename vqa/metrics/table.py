"""The table of metrics. Scoring, reports and ablations know the metrics only through it.

To add a metric, write its function in a file of this package, and add a row here.
"""

from collections.abc import Container

from vqa.metrics.metric import PERCENT, Headline, Metric, NumberFormat, PairedFields

_ACCURACY = "vqa.metrics.accuracy:score"
_CAPTION_SCORES = "vqa.metrics.captions:score"
_CONFIDENCE = "vqa.metrics.confidence:score"
_EVIDENCE = "vqa.metrics.evidence:score"


def _evidence_metric(key: str, heading: str, *, minor: bool, explanation: str = "") -> Metric:
    return Metric(
        key=key,
        heading=heading,
        records=("questions", "dialogues"),
        compute=_EVIDENCE,
        format=PERCENT,
        explanation=explanation,
        minor=minor,
    )


METRICS: list[Metric] = [
    Metric(
        key="accuracy",
        heading="accuracy",
        records=("questions",),
        compute=_ACCURACY,
        format=PERCENT,
        headline=Headline(judge="vqa.metrics.accuracy:judge"),
        in_main_table=True,
        counts_exact_answers=True,
    ),
    Metric(
        key="consensus",
        heading="consensus",
        records=("questions",),
        compute=_ACCURACY,
        format=PERCENT,
        explanation="Consensus gives an answer a third of a point for each person who gave it, up "
        "to one point.",
        in_main_table=True,
        minor=True,
    ),
    Metric(
        key="exact_accuracy",
        heading="exact match",
        records=("questions",),
        compute=_ACCURACY,
        format=PERCENT,
        explanation="Exact match accepts only a reply that is nothing but the answer, as published "
        "figures do.",
        in_main_table=True,
        minor=True,
    ),
    Metric(
        key="unparsed",
        heading="unparsed",
        records=("questions",),
        compute=_ACCURACY,
        higher_is_better=False,
        format=PERCENT,
        explanation="Unparsed replies give no answer, or several. They count as wrong.",
        in_main_table=True,
        minor=True,
    ),
    *(
        Metric(
            key=f"bleu{order}",
            heading=f"BLEU-{order}",
            records=("dialogues",),
            compute=_CAPTION_SCORES,
            in_main_table=order == 4,
            minor=True,
        )
        for order in (1, 2, 3, 4)
    ),
    Metric(
        key="meteor",
        heading="METEOR",
        records=("dialogues",),
        compute=_CAPTION_SCORES,
        in_main_table=True,
        minor=True,
        needs_java=True,
    ),
    Metric(
        key="rouge_l",
        heading="ROUGE-L",
        records=("dialogues",),
        compute=_CAPTION_SCORES,
        in_main_table=True,
        minor=True,
    ),
    Metric(
        key="cider",
        heading="CIDEr",
        records=("dialogues",),
        compute=_CAPTION_SCORES,
        headline=Headline(
            judge="vqa.metrics.captions:judge",
            rule="The CIDEr of a single reply or of a type uses the built-in tokenizer. A reply is "
            "right if it matches a reference. Where that is rare, replies are only scored, and "
            "a match or a CIDEr of 1 or more is called high.",
        ),
        in_main_table=True,
    ),
    Metric(
        key="exact_match",
        heading="exact match",
        records=("dialogues",),
        compute=_CAPTION_SCORES,
        format=PERCENT,
        counts_exact_answers=True,
    ),
    Metric(
        key="reply_loss",
        heading="reply loss",
        records=("dialogues",),
        compute="vqa.metrics.reply_loss:score",
        higher_is_better=False,
        format=NumberFormat(interval_decimals=4),
        explanation="Reply loss is the cross-entropy of the true replies, in nats per token. "
        "Lower is better. Only runs with the same tokenizer can be compared by it.",
        paired=PairedFields(
            by_video="reply_loss_by_video", against="reply_loss_against", digest="reply_tokens"
        ),
    ),
    _evidence_metric(
        "acc_gqa",
        "Acc@GQA",
        minor=False,
        explanation="Acc@GQA counts the right answers whose evidence has an IoP of 0.5 or more.",
    ),
    _evidence_metric(
        "miop",
        "mIoP",
        minor=False,
        explanation="IoP is the share of an answer's span that lies in the gold evidence, and IoU "
        "is their overlap over their union. m marks the mean, and @ the share that reach a value.",
    ),
    _evidence_metric("iop_03", "IoP@0.3", minor=True),
    _evidence_metric("iop_05", "IoP@0.5", minor=True),
    _evidence_metric("miou", "mIoU", minor=False),
    _evidence_metric("iou_03", "IoU@0.3", minor=True),
    _evidence_metric("iou_05", "IoU@0.5", minor=True),
    Metric(
        key="calibration_error",
        heading="calibration error",
        records=("questions", "dialogues"),
        compute=_CONFIDENCE,
        higher_is_better=False,
        format=NumberFormat(decimals=3),
        explanation="Calibration error is the mean gap between confidence and accuracy, in 10 bins "
        "of confidence. Lower is better.",
        minor=True,
    ),
    Metric(
        key="surest_half_accuracy",
        heading="surest half",
        records=("questions", "dialogues"),
        compute=_CONFIDENCE,
        format=PERCENT,
        explanation="Surest half is the share of right answers among the more confident half.",
        minor=True,
    ),
]


def metrics_for(records: str) -> list[Metric]:
    """Return the metrics that apply to "questions" or to "dialogues"."""
    return [metric for metric in METRICS if records in metric.records]


def metrics_in(keys: Container[str]) -> list[Metric]:
    """Return the metrics that have these keys, in the order of the table."""
    return [metric for metric in METRICS if metric.key in keys]


def headline_for(records: str) -> Metric:
    """Return the metric by which runs on "questions" or on "dialogues" are ranked."""
    return next(metric for metric in metrics_for(records) if metric.headline)


def find_metric(key: str) -> Metric | None:
    return next((metric for metric in METRICS if metric.key == key), None)


def validation_metric(key: str) -> Metric:
    """Describe a validation score. One that the table lacks is a loss, such as perplexity."""
    loss = Metric(key=key, heading=key, records=(), compute="", higher_is_better=False)
    return find_metric(key) or loss
