"""DSR's preset `best`. It is ours, and keeps the paper's dependency attention and Eq. 2.

    question ──> 1. phrases ──> 2. locate ──> 3. compare ──> 5. answer
                                  ^   └─────> 4. sample ───────^
    video ────────────────────────┴──────────────^

Shapes: V videos, N questions, T frames, L tokens, Q queries, d width, E and D the widths of the
question encoder and of the space that the backbone shares with its text tower.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa.model.dsr.answers import Answers, AnswerScorer, FrameSimilarity, Widths, bag_of_words
from vqa.model.dsr.comparing import Comparison
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.diversity import diversity_loss
from vqa.model.dsr.locating import PhraseLocator, Positions, Video, VideoEncoder, mention_loss
from vqa.model.dsr.model import DsrInput, DsrOutput
from vqa.model.dsr.phrases import PhraseFinder
from vqa.model.dsr.reading import PointSampler
from vqa.model.dsr.sampling import Grouping, Samples, trilinear_sum
from vqa.model.layers import Dropout, Residual, feed_forward, precise


class PhraseInput(NamedTuple):
    base: DsrInput
    states: Tensor | None  # (N, L, E)
    pooled: Tensor | None  # (V, T, D)
    answers: Answers | None  # the batch's options, or answers to add to the training answers
    other_videos: Tensor | None = None  # (V', C): mean features, for the mention loss alone


class PhraseDsr(nn.Module):
    answer_tokens: Tensor

    def __init__(
        self,
        config: DsrConfig,
        vocabulary: int,
        answer_tokens: Tensor,
        grid_shape: tuple[int, ...] | None,
        widths: Widths,
    ) -> None:
        """`answer_tokens` (A, L) spells the training answers. For multiple choice, A is 0."""
        super().__init__()
        self.config, self.widths, width = config, widths, config.width
        self.register_buffer("answer_tokens", answer_tokens, persistent=False)
        self.phrases = PhraseFinder(config, vocabulary, widths.states)
        self.feed_forward = feed_forward(width, config.hidden)
        self.around_feed_forward = Residual(width, config.dropout, pre_norm=True)
        self.dropout = Dropout(config.dropout)
        text_widths = (widths.states, widths.aligned) if config.answer_embeddings else (0, 0)
        self.scorer = AnswerScorer(width, text_widths, len(answer_tokens))
        self.comparison = self.sampler = self.similarity = None
        if grid_shape is None:
            return
        self.sides = grid_shape[:3]
        self.video = VideoEncoder(config, grid_shape[3])
        self.positions = Positions(width, self.sides)
        # What each word looks like, in a question or in an answer.
        self.looks = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.looks.weight, std=0.03)
        self.locator = PhraseLocator(width)
        if config.comparison:
            self.comparison = Comparison(width, config.phrases)
        if config.samples_points:
            self.sampler = PointSampler(config, self.sides)
        self.read_gates = nn.Linear(width, 1 + config.queries)
        if config.similarity and widths.aligned:
            self.similarity = FrameSimilarity(width, widths.aligned)

    def _answers(self, given: Answers | None) -> Answers:
        rows = torch.arange(len(self.answer_tokens), device=self.answer_tokens.device)
        known = Answers(self.answer_tokens, self.scorer.texts, rows)
        if given is None:
            return known
        length = max(known.tokens.shape[1], given.tokens.shape[1])
        tokens = [
            nn.functional.pad(part.tokens, (0, length - part.tokens.shape[1]))
            for part in (known, given)
        ]
        texts = known.texts, given.texts.to(known.texts.dtype)
        return Answers(torch.cat(tokens), torch.cat(texts), torch.cat([rows, given.rows]))

    def _score(self, hidden: Tensor, answers: Answers) -> Tensor:
        hidden = self.dropout(self.around_feed_forward(hidden, self.feed_forward))
        return precise(self.scorer(hidden, answers, self.phrases.encoder.words))

    def _sampled_tokens(self, video: Video, samples: Samples, grouping: Grouping) -> Tensor:
        """Eq. 2's weighted sums (N, Q, d). Each says what is at its points, and where they are."""
        values = video.cells + self.positions.places()
        return trilinear_sum(values[..., None, :], samples, grouping)

    def _read(self, gates: Tensor, whole: Tensor, sampled: Tensor | None) -> Tensor:
        """What the answer should look like (N, d). `gates` (N, 1 + Q) weigh the tokens."""
        seen = torch.zeros_like(whole)
        if self.config.tokens != "local":
            seen = seen + gates[:, :1] * whole
        if sampled is not None:
            seen = seen + (gates[:, 1:, None] * sampled).mean(1)
        return seen

    def forward(self, inputs: PhraseInput) -> DsrOutput:
        tokens, governors, grids, grouping = inputs.base
        answers = self._answers(inputs.answers)
        phrases = self.phrases(tokens, governors, inputs.states)
        question = phrases.question
        if grids is None:
            return DsrOutput(self._score(question, answers), None, None)

        video = self.video(grids)
        locations = self.locator(phrases, self.looks(tokens), video, self.positions, grouping)

        hidden = question
        if self.comparison is not None:
            hidden = hidden + self.comparison(question, locations)

        samples = sampled = diversity = None
        if self.sampler is not None:
            salience = video.salience().index_select(0, grouping.video)
            samples = self.sampler(question, locations, self.positions, salience)
            sampled = self._sampled_tokens(video, samples, grouping)
            if self.config.regulariser != "none":
                volume = video.cells + video.mean[:, None, None, None]
                diversity = diversity_loss(self.config, sampled, volume, grouping.video)
        gates = self.read_gates(question).sigmoid()
        seen = self._read(gates, video.mean.index_select(0, grouping.video), sampled)

        logits = self._score(hidden, answers) + seen @ bag_of_words(self.looks, answers.tokens).T
        if self.similarity is not None:
            texts = answers.texts[:, -self.widths.aligned :]
            logits = logits + self.similarity(
                question, inputs.pooled, grouping.video, samples, texts
            )
        layers = None
        if samples is not None:  # Each point's weight in the answer includes its query's gate.
            layers = [Samples(samples.points, samples.weights * gates[:, 1:, None, None])]
        means = video.mean
        if inputs.other_videos is not None:
            means = torch.cat([means, self.video.embed(inputs.other_videos)])
        return DsrOutput(logits, diversity, layers, mention_loss(locations, means, grouping.video))
