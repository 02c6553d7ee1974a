"""Random batches of chosen sizes, for DSR and SCGA."""

import torch
from torch.nn import functional as F

from vqa.model.dsr.model import DsrInput
from vqa.model.dsr.sampling import Grouping
from vqa.model.scga.config import END, NO_HISTORY, PAD, START
from vqa.model.scga.decoder import Packing
from vqa.model.scga.graph import video_edges
from vqa.model.scga.model import ScgaInput, VideoGraphs

FIRST_ORDINARY_WORD = NO_HISTORY + 1


def random_sentences(count, shortest, longest, vocabulary_size):
    """Return `count` rows of random word ids, of random lengths and padded with zeros."""
    lengths = torch.randint(shortest, longest + 1, (count, 1))
    words = torch.randint(FIRST_ORDINARY_WORD, vocabulary_size, (count, int(lengths.max())))
    is_padding = torch.arange(words.shape[1]) >= lengths
    return words.masked_fill(is_padding, PAD)


def dsr_batch(questions_per_video, grid_shape, vocabulary_size, lengths=(3, 8)):
    """Return random grids, and for each a number of random questions with random parses."""
    tokens = random_sentences(sum(questions_per_video), *lengths, vocabulary_size)
    token_counts = (tokens != PAD).sum(1, keepdim=True)
    random_positions = (torch.rand(tokens.shape) * token_counts).long()
    # A padding token is its own governor.
    governors = torch.where(tokens == PAD, torch.arange(tokens.shape[1]), random_positions)
    slots_per_video = max(questions_per_video)
    slots = []
    for video, question_count in enumerate(questions_per_video):
        first_slot = video * slots_per_video
        slots.extend(range(first_slot, first_slot + question_count))
    grids = torch.randn(len(questions_per_video), *grid_shape).relu().half()
    return DsrInput(tokens, governors, grids, Grouping(torch.tensor(slots), slots_per_video))


def random_video_graphs(video_count, object_shape, video_index):
    """Return graphs of objects with random boxes, labels and features. Some slots are empty."""
    frames, objects, channels = object_shape
    boxes = torch.rand(video_count, frames, objects, 4) * 0.6
    labels = torch.randint(-1, 3, (video_count, frames, objects))
    return VideoGraphs(
        features=torch.randn(video_count, frames * objects, channels).half(),
        boxes_xywh=boxes.flatten(1, 2),
        valid=labels.flatten(1) >= 0,
        edges=video_edges(boxes, labels, 0.4, 0.2),
        video=video_index,
    )


def scga_batch(
    dialogue_count, turn_count, object_shape, vocabulary_size, lengths=(2, 5), last_turns=None
):
    """Return random dialogues, with a question for each of the `last_turns`, or for every turn.

    Each question starts with a word from outside the vocabulary, which can only be copied.
    """
    question_count = last_turns or turn_count
    shortest, longest = lengths
    turns = random_sentences(
        dialogue_count * turn_count, 2 * shortest, 2 * longest, vocabulary_size
    )
    question = random_sentences(dialogue_count * question_count, shortest, longest, vocabulary_size)
    question[:, 0] = vocabulary_size
    dialogue_index = torch.arange(dialogue_count).repeat_interleave(question_count)
    visible_turns = torch.arange(turn_count - question_count + 1, turn_count + 1)
    return ScgaInput(
        history=turns.unflatten(0, (dialogue_count, turn_count)),
        question=question,
        dialogue=dialogue_index,
        visible_turns=visible_turns.repeat(dialogue_count),
        videos=random_video_graphs(dialogue_count, object_shape, dialogue_index),
    )


def scga_answers(inputs, vocabulary_size, lengths=(2, 5)):
    """Return random answers as padded decoder inputs and targets, and the targets' packing.

    Each answer starts with the first two words of its question, so that the pointer is used.
    """
    answers = random_sentences(len(inputs.question), *lengths, vocabulary_size)
    answers[:, :2] = inputs.question[:, :2]
    targets = F.pad(answers, (0, 1))
    targets[torch.arange(len(answers)), (answers != PAD).sum(1)] = END
    previous_words = F.pad(answers, (1, 0), value=START)
    real_places = (targets != PAD).flatten().nonzero()[:, 0]
    return previous_words, targets, Packing(real_places, *targets.shape)
