"""From the decoder's logits to a loss, and to a distribution over words."""

import torch
from torch import Tensor
from torch.nn import functional

from vqa.model.layers import precise


def multi_label_loss(words: Tensor, pointer: Tensor, question: Tensor, target: Tensor) -> Tensor:
    """Binary cross-entropy, summed over slots and averaged over tokens.

    A token's positives are its vocabulary slot and each place in its question (P, S) that holds it.
    """
    words, pointer = precise(words), precise(pointer)
    vocabulary = words.shape[1]
    # BCE(x, y) = softplus(x) - xy, which needs no matrix of targets.
    own = words.gather(1, target.clamp(max=vocabulary - 1)[:, None])[:, 0] * (target < vocabulary)
    positives = own.sum() + (pointer * (question == target[:, None])).sum()
    everything = functional.softplus(words).sum() + functional.softplus(pointer).sum()
    return (everything - positives) / len(target)


def word_log_probabilities(words: Tensor, pointer: Tensor, question: Tensor) -> Tensor:
    """(..., W + S): each word's best slot, through a log-sigmoid, renormalised."""
    logits = functional.pad(precise(words), (0, pointer.shape[-1]), value=-torch.inf)
    logits = logits.scatter_reduce(-1, question.expand_as(pointer), precise(pointer), "amax")
    return functional.logsigmoid(logits).log_softmax(-1)
