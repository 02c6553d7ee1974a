"""The video's vote on a reply's first token, which both versions of SCGA's preset `best` use.

Shapes: N questions, n nodes, F possible first tokens.
"""

from torch import Tensor

from vqa.model.scga.lookup import WordFrameSimilarity, WordLookup
from vqa.model.scga.model import VideoGraphs
from vqa.model.scga.resolvers import PADDING, PromptBatch, Resolved


def vote_on_first_word(
    lookup: WordLookup,
    likeness: WordFrameSimilarity | None,
    text: PromptBatch,
    videos: VideoGraphs,
    resolved: Resolved,
) -> Tensor:
    """Return logits (N, F) for the reply's first token, by which words the video shows.

    `lookup` matches the dialogue's words with the graph's nodes. `likeness`, if there is one, also
    matches them with the frames through the text tower.
    """
    tower_similarity = None
    if likeness is not None:
        tower_similarity = likeness(text.mentions, videos.features, videos.video)
    token_mask = text.turns != PADDING
    return lookup(text.ids, token_mask, resolved.nodes, resolved.valid, tower_similarity)


def attention_of_vote(
    lookup: WordLookup,
    likeness: WordFrameSimilarity | None,
    text: PromptBatch,
    videos: VideoGraphs,
    resolved: Resolved,
) -> Tensor:
    """Return each node's share (N, n) in `vote_on_first_word`."""
    tower_similarity = None
    if likeness is not None and text.mentions is not None:
        similarity_by_word = likeness.similarity(text.mentions, videos.features).mT
        tower_similarity = similarity_by_word[videos.video[:, None], text.mentions.token_rows]
    token_mask = text.turns != PADDING
    return lookup.attention(text.ids, token_mask, resolved.nodes, resolved.valid, tower_similarity)
