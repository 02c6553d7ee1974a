"""Turns the decoder's logits into a loss, and into a distribution over words.

Shapes: P answer tokens, W words in the vocabulary, S tokens of a question. A word's id is below W,
or is W plus the word's first position in the question.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.layers import at_least_fp32


def multi_label_loss(
    word_logits: Tensor,  # (P, W)
    pointer_logits: Tensor,  # (P, S)
    question: Tensor,  # (P, S): the word ids of each token's question
    targets: Tensor,  # (P,)
) -> Tensor:
    """Return the binary cross-entropy, summed over each token's logits and averaged over tokens.

    The positives are the target's entry in the vocabulary, and each place where the question has
    the target word.
    """
    word_logits = at_least_fp32(word_logits)
    pointer_logits = at_least_fp32(pointer_logits)
    vocabulary_size = word_logits.shape[1]
    in_vocabulary = targets < vocabulary_size
    target_logits = word_logits.gather(1, targets.clamp(max=vocabulary_size - 1)[:, None])[:, 0]
    is_copy_target = question == targets[:, None]
    # BCE(x, y) = softplus(x) - xy, which needs no matrix of targets.
    positive_sum = (target_logits * in_vocabulary).sum() + (pointer_logits * is_copy_target).sum()
    softplus_sum = (
        functional.softplus(word_logits).sum() + functional.softplus(pointer_logits).sum()
    )
    return (softplus_sum - positive_sum) / len(targets)


def word_log_probabilities(word_logits: Tensor, pointer_logits: Tensor, question: Tensor) -> Tensor:
    """Merge the vocabulary's and the pointer's logits into log probabilities (..., W + S) by id.

    A word takes its highest logit, whether it is generated or copied from `question`. The sigmoids
    of those logits are then normalised to sum to 1.
    """
    question_length = pointer_logits.shape[-1]
    logits = functional.pad(at_least_fp32(word_logits), (0, question_length), value=-torch.inf)
    copied_word_ids = question.expand_as(pointer_logits)
    logits = logits.scatter_reduce(-1, copied_word_ids, at_least_fp32(pointer_logits), "amax")
    return functional.logsigmoid(logits).log_softmax(-1)
