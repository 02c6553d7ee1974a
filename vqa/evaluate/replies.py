"""Finding the answers in the replies of a model that writes sentences, as `vqa score` does."""

from pathlib import Path
from typing import cast

from vqa.datasets.records import Question
from vqa.evaluate.answers import relaxed_answers
from vqa.metrics.prediction import Prediction
from vqa.stores.features.tables import Table


def read_replies(table: Table, predictions: list[Prediction]) -> list[Prediction]:
    """Return the predictions, with each question's answer read from its `reply`.

    A dialogue's reply is its answer already, and so is left as it is.
    """
    if table.attributes["kind"] != "questions":
        return predictions
    questions = cast(list[Question], list(table))
    replies = {
        question.id: prediction.reply
        for question, prediction in zip(questions, predictions, strict=True)
        if prediction.reply is not None
    }
    if not replies:
        return predictions
    readings = relaxed_answers(Path("the model's replies"), questions, replies)
    return [
        prediction._replace(answer=reading.answer, is_sentence=reading.said is not None)
        for prediction, reading in zip(predictions, readings, strict=True)
    ]
