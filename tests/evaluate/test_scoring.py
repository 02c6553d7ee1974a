import vqa
from vqa.evaluate.scoring import PredictedSplit
from vqa.metrics.prediction import Prediction
from vqa.stores.runs.examples import read_examples
from vqa.stores.runs.folders import ScoredFolder


def test_confidence_and_evidence_are_written_only_where_a_prediction_has_them(toy):
    table = vqa.open_store(toy.store).records("open", "test")[:2]
    folder = ScoredFolder("run")
    PredictedSplit(
        folder=folder,
        split="test",
        table=table,
        predictions=[Prediction("red", confidence=0.0, evidence=(1.0, 2.5)), Prediction("red")],
        controls={},
        priors=None,
        records_with_video=2,
        videos_digest=None,
        features_digest="",
        reply_tokens=None,
    ).write_and_score()
    with_both, with_neither = read_examples(folder, "test")
    assert (with_both["confidence"], with_both["evidence"]) == (0.0, [1.0, 2.5])
    assert not {"confidence", "evidence"} & set(with_neither)
