"""The video's part in SCGA's preset `best`. It is ours, and keeps the paper's resolvers and graph.

A pretrained language model writes the reply from the dialogue alone. The video then adds two terms
to its logits: what each token reads from the graph, and a prior over words. Neither term sends the
language model a gradient, so that model trains exactly as it does in a blind run.

The reply words are the common tokens whose logits the video may change.

Shapes: V videos, N questions, S tokens of text, L tokens of a reply, P reply tokens in all,
n nodes, W reply words, d width, E the language model's width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.layers import at_least_fp32, masked_mean, split_heads, zero_linear
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.first_word import attention_of_vote, vote_on_first_word
from vqa.model.scga.lookup import WordFrameSimilarity, WordLookup
from vqa.model.scga.model import VideoGraphs
from vqa.model.scga.resolvers import PADDING, QUESTION, PromptBatch, Resolved, Resolvers
from vqa.model.scga.word_prior import WordPrior

# Adam moves the weights of words that mean nothing visual as fast as any others. Unless it is
# scaled down, that noise outweighs the prior.
LEARNED_SCALE = 0.05
ATTENTION_SCALE = 4


class Evidence(NamedTuple):
    """Everything that is computed from the video for each question before its reply is written."""

    context: Tensor  # (N, d): the mean of the resolved question
    nodes: Tensor  # (N, n, d): v*_st
    valid: Tensor  # (N, n): the nodes to attend to
    affinity: Tensor  # (N, n, W): how well each word names each node
    first_word: Tensor  # (N, W): logits for the reply's first token
    prior: Tensor  # (N, W): logits for every token

    def take(self, rows: slice) -> "Evidence":
        """Return the evidence for a slice of the batch's questions."""
        return Evidence(*(field[rows] for field in self))


class GraphReader(nn.Module):
    """Each token of the reply attends to the graph, as in Eq. 19. A gate weighs each head.

    The scores are cosines, so they are bounded. Unbounded ones saturate on whatever helps while the
    language model is still poor, and then never move again.
    """

    def __init__(self, config: ScgaConfig, language_width: int) -> None:
        super().__init__()
        width = config.width
        self.head_width = width // config.heads
        # `states` projects the decoder's states.
        self.states = nn.Sequential(nn.LayerNorm(language_width), nn.Linear(language_width, width))
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.gates = zero_linear(width, config.heads)

    def forward(self, decoder_states: Tensor, evidence: Evidence) -> Tensor:
        """Return each reply token's weight on each node (N, L, n), from its state (N, L, E)."""
        token_states = self.states(decoder_states) + evidence.context[:, None]
        keys = self.key(evidence.nodes)
        keys = keys - masked_mean(keys, evidence.valid)[:, None]
        queries = self._unit_heads(self.query(token_states))
        keys = self._unit_heads(keys)
        scores = ATTENTION_SCALE * queries @ keys.mT
        attention = scores.masked_fill(~evidence.valid[:, None, None], -torch.inf).softmax(-1)
        head_gates = self.gates(token_states).mT[..., None]
        return (head_gates * attention).mean(1)

    def _unit_heads(self, states: Tensor) -> Tensor:
        """Split states (N, L, d) into heads, each in fp32 and scaled to unit length."""
        return functional.normalize(at_least_fp32(split_heads(states, self.head_width)), dim=-1)


class VideoLogits(nn.Module):
    """Computes the two terms that the video adds to the language model's logits."""

    words: Tensor  # (W,): the token id of each reply word
    column: Tensor  # (vocabulary,): each token's index among the reply words, or W for any other
    graph_weight: Tensor
    prior_weight: Tensor

    def __init__(
        self,
        config: ScgaConfig,
        language_width: int,
        object_shape: tuple[int, ...],
        vocabulary_size: int,
        reply_words: Sequence[tuple[int, str]],  # the token id and the text of each
        aligned_width: int = 0,  # of the features' text tower, or 0 if that is not used
        *,
        has_gaps: bool = False,  # whether the features have sound, which may be missing
    ) -> None:
        """Build the word prior, the resolvers, the graph reader and the first-token vote."""
        super().__init__()
        self.config = config
        width = config.width
        word_ids = [token_id for token_id, _ in reply_words]
        word_texts = [text for _, text in reply_words]
        word_count = len(reply_words)
        self.prior = None
        if config.word_prior:
            self.prior = WordPrior(object_shape[-1], word_count, has_gaps=has_gaps)
        # `looks` learns a correction to the prior's score for how well a word names an object.
        self.looks = zero_linear(width, word_count, bias=False)
        # `mark` is added to the objects that the dialogue has named.
        self.mark = nn.Parameter(torch.randn(width)) if config.video_reasoner else None
        self.resolvers = Resolvers(config, language_width, object_shape, has_gaps=has_gaps)
        self.reader = GraphReader(config, language_width)
        self.lookup = None
        if config.first_word_weight:
            self.lookup = WordLookup(vocabulary_size, width, word_texts)
        self.likeness = WordFrameSimilarity(aligned_width) if aligned_width else None

        column = torch.full((vocabulary_size,), word_count)
        column[word_ids] = torch.arange(word_count)
        self.register_buffer("words", torch.tensor(word_ids), persistent=False)
        self.register_buffer("column", column, persistent=False)
        # Validation chooses the weight of each term.
        self.register_buffer("graph_weight", torch.tensor(1.0))
        self.register_buffer("prior_weight", torch.tensor(0.0))

    def gather_evidence(
        self, text: PromptBatch, encoder_states: Tensor, videos: VideoGraphs
    ) -> tuple[Evidence, Resolved]:
        """Resolve each dialogue against its video's graph, and gather the evidence for a reply."""
        objects = self.resolvers.objects(videos.features, videos.boxes_xywh)
        prior_affinity, affinity = self._word_node_affinities(objects, videos)
        prior_affinity = prior_affinity[videos.video]
        affinity = affinity[videos.video]
        in_prompt = self._words_in_prompt(text)
        nodes = objects.index_select(0, videos.video)
        if self.mark is not None:  # Marks let the graph find the neighbours of a named object.
            naming_strength = (prior_affinity * in_prompt[:, None]).amax(-1, keepdim=True)
            nodes = nodes + naming_strength * self.mark
        resolved = self.resolvers.resolve(text, encoder_states.detach(), nodes, videos)
        evidence = Evidence(
            context=masked_mean(resolved.words, text.turns == QUESTION),
            nodes=resolved.nodes,
            valid=resolved.valid,
            affinity=affinity,
            first_word=self._first_word_logits(text, videos, resolved),
            prior=self._prior_logits(videos, in_prompt),
        )
        return evidence, resolved

    def forward(self, decoder_states: Tensor, evidence: Evidence, is_first: Tensor) -> Tensor:
        """Return what the video adds to the logits (N, L, W): a graph term and a word prior."""
        graph_logits = self.graph_logits(decoder_states, evidence, is_first)
        return self.graph_weight * graph_logits + self.prior_weight * evidence.prior[:, None]

    def graph_logits(self, decoder_states: Tensor, evidence: Evidence, is_first: Tensor) -> Tensor:
        """Return logits (N, L, W) that favour the words that name the nodes a token attends to.

        The reply's first token, which `is_first` (L,) marks, also gets the first-word vote.
        """
        node_weights = self.reader(decoder_states.detach(), evidence)
        logits = at_least_fp32(node_weights @ evidence.affinity)
        return logits + is_first[:, None] * evidence.first_word[:, None]

    def reply_attention(self, decoder_states: Tensor, evidence: Evidence, tokens: Tensor) -> Tensor:
        """Return how much each node (N, n) moved the logits of a reply's `tokens` (N, L).

        That is each token's attention to the node, times how well the token names the node.
        Padding is negative in `tokens`.
        """
        columns = self.columns_of(tokens.relu())
        is_reply_word = (tokens >= 0) & (columns < len(self.words))
        columns = columns.where(is_reply_word, 0)
        affinity = evidence.affinity.take_along_dim(columns[:, None], 2).mT  # (N, L, n)
        effects = self.reader(decoder_states, evidence) * affinity * is_reply_word[..., None]
        return self.graph_weight * effects.abs().sum(1)

    def vote_attention(
        self,
        text: PromptBatch,
        videos: VideoGraphs,
        evidence: Evidence,
        resolved: Resolved,
        first_tokens: Tensor,  # (N,)
    ) -> Tensor:
        """Return how much each node (N, n) moved the vote for a reply's first token."""
        if self.lookup is None:
            return torch.zeros_like(evidence.valid, dtype=self.graph_weight.dtype)
        # The padded column gives no vote to a token that is not a reply word.
        votes = functional.pad(evidence.first_word, (0, 1))
        vote = votes.gather(1, self.columns_of(first_tokens)[:, None])
        shares = attention_of_vote(self.lookup, self.likeness, text, videos, resolved)
        return self.graph_weight * vote.abs() * shares

    def columns_of(self, tokens: Tensor) -> Tensor:
        """Return each token's index among the reply words, or W for any other token.

        A language model may have more outputs than its tokenizer has tokens, and may generate one.
        """
        is_known = tokens < len(self.column)
        return self.column[tokens.where(is_known, 0)].where(is_known, len(self.words))

    def _words_in_prompt(self, text: PromptBatch) -> Tensor:
        """Return whether each prompt contains each reply word (N, W)."""
        word_count = len(self.words)
        # Padding and all other tokens go to one extra column, which is then dropped.
        columns = self.column[text.ids].masked_fill(text.turns == PADDING, word_count)
        occurs = columns.new_zeros(len(columns), word_count + 1).scatter(1, columns, 1)
        return occurs[:, :word_count].bool()

    def _word_node_affinities(self, objects: Tensor, videos: VideoGraphs) -> tuple[Tensor, Tensor]:
        """Score how well each word names each node (V, n, W), with zeros at empty slots.

        The first result is the word prior's score, and the second adds the learned correction.
        Without a prior both are the learned score, the first without its gradient.
        """
        learned = LEARNED_SCALE * at_least_fp32(self.looks(objects))
        node_mask = videos.valid[..., None]
        if self.prior is None:
            return learned.detach() * node_mask, learned * node_mask
        prior = self.prior(videos.features)
        return prior * node_mask, (prior + learned) * node_mask

    def _prior_logits(self, videos: VideoGraphs, in_prompt: Tensor) -> Tensor:
        """Return the word prior's logits (N, W) for the mean node of each question's video.

        The words of the prompt get 0, because the language model already favours them.
        """
        if self.prior is None:
            return torch.zeros_like(in_prompt, dtype=self.prior_weight.dtype)
        mean_features = self.prior.mean_feature(videos.features, videos.valid)
        has_objects = videos.valid.any(1, keepdim=True)
        logits_by_video = self.prior(mean_features) * has_objects
        return logits_by_video[videos.video] * ~in_prompt

    def _first_word_logits(
        self, text: PromptBatch, videos: VideoGraphs, resolved: Resolved
    ) -> Tensor:
        """Return the weighted vote (N, W) on the first token. It is 0 if a video has no objects."""
        if self.lookup is None:
            return resolved.nodes.new_zeros(len(text.ids), len(self.words))
        vote = vote_on_first_word(self.lookup, self.likeness, text, videos, resolved)
        return self.config.first_word_weight * vote * resolved.has_objects
