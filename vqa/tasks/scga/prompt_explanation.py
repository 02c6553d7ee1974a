"""Collects what `--explain` draws for an SCGA with a language model. It imports matplotlib."""

from typing import Any

import numpy as np

from vqa.model.scga.resolvers import QUESTION, Resolved
from vqa.tasks.scga.figure import Explanation
from vqa.tasks.scga.prompts import Prompt


def explain_reply(
    question: str, reply: str, prompt: Prompt, resolved: Resolved | None, tokenizer: Any
) -> Explanation:
    """Describe one reply, and the turn of history that was chosen for its question."""
    chosen_turn = int(resolved.turn[0]) if resolved else len(prompt.history) - 1
    answer_words = reply.split()
    return Explanation(
        question=question,
        answer_words=answer_words,
        is_copied=[False] * len(answer_words),  # A language model has no pointer.
        history=prompt.history,
        chosen_turn=chosen_turn if resolved else None,
        question_words=_decode_tokens(prompt, QUESTION, tokenizer),
        turn_words=_decode_tokens(prompt, chosen_turn, tokenizer),
        attention=_attention_to_turn(resolved, prompt, chosen_turn),
    )


def _decode_tokens(prompt: Prompt, turn: int, tokenizer: Any) -> list[str]:
    """Return the text of each token in one turn of the prompt's history, or in its QUESTION."""
    return [tokenizer.decode([prompt.ids[position]]) for position in prompt.positions_of(turn)]


def _attention_to_turn(resolved: Resolved | None, prompt: Prompt, turn: int) -> np.ndarray | None:
    """Return the attention from the question's tokens to a turn's tokens, averaged over heads.

    It is None if the model has no textual resolver, or if the turn is empty.
    """
    turn_positions = prompt.positions_of(turn)
    if resolved is None or resolved.text_attention is None or not turn_positions:
        return None
    attention = resolved.text_attention[0].mean(0).cpu().numpy()
    return attention[np.ix_(prompt.positions_of(QUESTION), turn_positions)]
