"""Random batches of given sizes."""

import torch

from vqa.model.dsr.model import DsrInput
from vqa.model.dsr.sampling import Grouping
from vqa.model.scga.config import END, PAD, START
from vqa.model.scga.decoder import Packing
from vqa.model.scga.graph import video_edges
from vqa.model.scga.model import ScgaInput, VideoGraphs


def sentences(count, shortest, longest, vocabulary):
    lengths = torch.randint(shortest, longest + 1, (count, 1))
    words = torch.randint(5, vocabulary, (count, int(lengths.max())))
    return words * (torch.arange(words.shape[1]) < lengths)


def dsr_batch(counts, shape, vocabulary, lengths=(3, 8)):
    """`counts` questions on each video."""
    tokens = sentences(sum(counts), *lengths, vocabulary)
    heads = (torch.rand(tokens.shape) * (tokens != 0).sum(1, keepdim=True)).long()
    governors = torch.where(tokens == 0, torch.arange(tokens.shape[1]), heads)
    slots = [video * max(counts) + place for video, n in enumerate(counts) for place in range(n)]
    grids = torch.randn(len(counts), *shape).relu().half()
    return DsrInput(tokens, governors, grids, Grouping(torch.tensor(slots), max(counts)))


def scga_batch(dialogues, turns, shape, vocabulary, lengths=(2, 5), asked=None):
    """The last `asked` turns of each dialogue, or all. A question's first word is unknown."""
    frames, objects, channels = shape
    asked = asked or turns
    history = sentences(dialogues * turns, 2 * lengths[0], 2 * lengths[1], vocabulary)
    question = sentences(dialogues * asked, *lengths, vocabulary)
    question[:, 0] = vocabulary
    dialogue = torch.arange(dialogues).repeat_interleave(asked)
    boxes = torch.rand(dialogues, frames, objects, 4) * 0.6
    labels = torch.randint(-1, 3, (dialogues, frames, objects))
    videos = VideoGraphs(
        torch.randn(dialogues, frames * objects, channels).half(),
        boxes.flatten(1, 2),
        labels.flatten(1) >= 0,
        video_edges(boxes, labels, 0.4, 0.2),
        dialogue,
    )
    visible = torch.arange(turns - asked + 1, turns + 1).repeat(dialogues)
    return ScgaInput(history.unflatten(0, (dialogues, turns)), question, dialogue, visible, videos)


def scga_answers(inputs, vocabulary, lengths=(2, 5)):
    """Padded previous words and targets, with copies from the question, and their packing."""
    answers = sentences(len(inputs.question), *lengths, vocabulary)
    answers[:, :2] = inputs.question[:, :2]
    targets = torch.nn.functional.pad(answers, (0, 1))
    targets[torch.arange(len(answers)), (answers != PAD).sum(1)] = END
    previous = torch.nn.functional.pad(answers, (1, 0), value=START)
    return previous, targets, Packing((targets != PAD).flatten().nonzero()[:, 0], *targets.shape)
