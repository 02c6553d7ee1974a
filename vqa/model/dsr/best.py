"""DSR's preset `best`. It is ours, and keeps the paper's dependency attention and Eq. 2.

    question ──> 1. phrases ──> 2. locate ──> 3. compare ──> 5. answer
                                  ^   └─────> 4. sample ───────^
    video ────────────────────────┴──────────────^

A model that reads speech attends to it after step 2. That guides step 4, and adds to step 5.

Shapes: V videos, N questions, A answers, T by h by w cells, C stored channels, L tokens, Q queries,
d width, E and D the widths of the question encoder and of the space that the backbone shares with
its text tower.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.answers import Answers, AnswerScorer, FrameSimilarity, Widths, bag_of_words
from vqa.model.dsr.comparing import Comparison
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.diversity import diversity_loss
from vqa.model.dsr.locating import (
    EncodedVideos,
    Locations,
    PhraseLocator,
    Positions,
    VideoEncoder,
    mention_loss,
)
from vqa.model.dsr.model import Chunk, DsrInput, DsrOutput
from vqa.model.dsr.phrases import PhraseFinder, Phrases
from vqa.model.dsr.reading import PointSampler
from vqa.model.dsr.sampling import Grouping, Samples, trilinear_sum
from vqa.model.dsr.speech import SpeechInput, SpeechQuery
from vqa.model.dsr.speech_reader import AnswerTexts, SpeechOutput, SpeechReader
from vqa.model.layers import Dropout, Residual, at_least_fp32, feed_forward


class PhraseInput(NamedTuple):
    base: DsrInput
    states: Tensor | None  # (N, L, E): the frozen question encoder's hidden states
    pooled: Tensor | None  # (V, T, D): each frame's pooled vector
    answers: Answers | None  # the batch's options, or answers to add to the training answers
    other_videos: Tensor | None = None  # (V', parts, C): the mention loss's negatives, as means
    speech: SpeechInput | None = None

    @property
    def tokens(self) -> Tensor:
        return self.base.tokens

    @property
    def grouping(self) -> Grouping:
        return self.base.grouping

    def take(self, chunk: Chunk) -> "PhraseInput":
        """Keep a chunk's questions, and all videos and answers."""
        states = None if self.states is None else chunk.select(self.states)
        speech = None if self.speech is None else self.speech.take(chunk)
        return self._replace(base=self.base.take(chunk), states=states, speech=speech)


class SamplerOutput(NamedTuple):
    """The result of step 4. Every field is None in a model without a sampler."""

    samples: Samples | None = None
    tokens: Tensor | None = None  # (N, Q, d)
    diversity: Tensor | None = None


class PhraseDsr(nn.Module):
    """Answers a question by splitting it into phrases and locating each phrase in the video."""

    answer_tokens: Tensor

    def __init__(
        self,
        config: DsrConfig,
        vocabulary_size: int,
        answer_tokens: Tensor,  # (A, L): the training answers; A is 0 for multiple choice
        grid_shape: tuple[int, ...] | None,  # (T, h, w, C), or None without such features
        widths: Widths,
        *,
        has_gaps: bool = False,  # whether some features may be missing, as sound may be
        reads_speech: bool = False,
    ) -> None:
        """Build the text layers, and then those for the speech and the video if it reads them."""
        super().__init__()
        self.config = config
        self.widths = widths
        width = config.width
        self.register_buffer("answer_tokens", answer_tokens, persistent=False)
        self.phrases = PhraseFinder(config, vocabulary_size, widths.states)
        self.feed_forward = feed_forward(width, config.hidden)
        self.around_feed_forward = Residual(width, config.dropout, pre_norm=True)
        self.dropout = Dropout(config.dropout)
        text_widths = (widths.states, widths.aligned) if config.answer_embeddings else (0, 0)
        self.scorer = AnswerScorer(width, text_widths, len(answer_tokens))
        self.comparison = self.sampler = self.similarity = None
        self.speech = None
        if reads_speech:
            self.speech = SpeechReader(config, widths.states, has_frames=grid_shape is not None)
        if grid_shape is None:
            return

        self.sides = grid_shape[:3]
        self.video = VideoEncoder(config, channels=grid_shape[3], has_gaps=has_gaps)
        self.positions = Positions(width, self.sides)
        # Each word's appearance vector, which is matched with the cells of the video.
        self.looks = nn.Embedding(vocabulary_size, width)
        nn.init.normal_(self.looks.weight, std=0.03)
        self.locator = PhraseLocator(width)
        if config.comparison:
            self.comparison = Comparison(width, config.phrases)
        if config.samples_points:
            self.sampler = PointSampler(config, self.sides)
        # One gate for the video's mean, and one for each sampled token.
        self.read_gates = nn.Linear(width, 1 + config.queries)
        if config.similarity and widths.aligned:
            self.similarity = FrameSimilarity(width, widths.aligned)

    def forward(self, inputs: PhraseInput) -> DsrOutput:
        """Return the answers' logits (N, A), the sampled points and the two auxiliary losses."""
        tokens, governors, grids, grouping = inputs.base
        answers = self._candidate_answers(inputs.answers)

        # 1. Split the question into phrases.
        phrases = self.phrases(tokens, governors, inputs.states)
        question = phrases.question
        if grids is None:
            output = DsrOutput(self._score_answers(question, answers), diversity=None, samples=None)
            spoken = self._read_speech(inputs, phrases, answers, locations=None)
            return self._add_speech(output, spoken, question, answers)

        # 2. Locate each phrase in the video.
        videos = self.video(grids)
        locations = self.locator(phrases, self.looks(tokens), videos, self.positions, grouping)
        spoken = self._read_speech(inputs, phrases, answers, locations)

        # 3. Compare whether and when the phrases occur.
        hidden_states = question
        if self.comparison is not None:
            hidden_states = hidden_states + self.comparison(question, locations)

        # 4. Sample the video where the question points.
        frame_scores = spoken.frame_scores if spoken else None
        sampled = self._sample(question, locations, videos, frame_scores, grouping)
        gates = self.read_gates(question).sigmoid()
        video_mean = videos.mean.index_select(0, grouping.video)
        visual_summary = self._mix_visual_tokens(gates, video_mean, sampled.tokens)

        # 5. Score the answers by the hidden state, by their appearance, and by the text tower.
        logits = self._score_answers(hidden_states, answers)
        logits = logits + visual_summary @ bag_of_words(self.looks, answers.tokens).T
        if self.similarity is not None:
            tower_texts = answers.embeddings[:, -self.widths.aligned :]
            logits = logits + self.similarity(
                question, inputs.pooled, grouping.video, sampled.samples, tower_texts
            )

        gated_samples = None
        if sampled.samples is not None:  # A point's reported weight includes its query's gate.
            points, weights = sampled.samples
            gated_samples = [Samples(points, weights * gates[:, 1:, None, None])]
        mention = self._mention_loss(locations, videos, inputs.other_videos, grouping)
        output = DsrOutput(logits, sampled.diversity, gated_samples, mention)
        return self._add_speech(output, spoken, question, answers)

    def _read_speech(
        self, inputs: PhraseInput, phrases: Phrases, answers: Answers, locations: Locations | None
    ) -> SpeechOutput | None:
        """Attend to the speech and score the answers against it, if the model reads speech."""
        if self.speech is None or inputs.speech is None:
            return None
        words = self.phrases.encoder.words
        state_width, _ = self.scorer.text_widths
        query = SpeechQuery(phrases, inputs.tokens, inputs.states, locations, inputs.grouping)
        candidates = AnswerTexts(
            words=bag_of_words(words, answers.tokens),
            states=answers.embeddings[:, :state_width],
            centre=self.scorer.centre[:state_width],
        )
        return self.speech(query, inputs.speech, words, candidates)

    def _add_speech(
        self, output: DsrOutput, spoken: SpeechOutput | None, question: Tensor, answers: Answers
    ) -> DsrOutput:
        """Add the speech's logits and attention to the output of the other steps."""
        if spoken is None:
            return output
        advantage = None
        if not self.training:  # Only the evidence needs it.
            video_logits = output.logits - self._score_answers(question, answers)
            advantage = spoken.logits - video_logits
        return output._replace(
            logits=output.logits + spoken.logits,
            line_weights=spoken.line_weights,
            speech_advantage=advantage,
        )

    def _candidate_answers(self, extra_answers: Answers | None) -> Answers:
        """Return the training answers, followed by any options or extra answers of the batch."""
        rows = torch.arange(len(self.answer_tokens), device=self.answer_tokens.device)
        training_answers = Answers(self.answer_tokens, self.scorer.texts, rows)
        if extra_answers is None:
            return training_answers
        token_tables = (training_answers.tokens, extra_answers.tokens)
        longest = max(table.shape[1] for table in token_tables)
        padded = [functional.pad(table, (0, longest - table.shape[1])) for table in token_tables]
        extra_embeddings = extra_answers.embeddings.to(training_answers.embeddings.dtype)
        return Answers(
            tokens=torch.cat(padded),
            embeddings=torch.cat([training_answers.embeddings, extra_embeddings]),
            rows=torch.cat([training_answers.rows, extra_answers.rows]),
        )

    def _score_answers(self, hidden_states: Tensor, answers: Answers) -> Tensor:
        """Pass hidden states (N, d) through a feed-forward block, and return logits (N, A)."""
        hidden_states = self.dropout(self.around_feed_forward(hidden_states, self.feed_forward))
        return at_least_fp32(self.scorer(hidden_states, answers, self.phrases.encoder.words))

    def _sample(
        self,
        question: Tensor,
        locations: Locations,
        videos: EncodedVideos,
        frame_scores: Tensor | None,
        grouping: Grouping,
    ) -> SamplerOutput:
        """Choose points in each question's video, and sum the features there by Eq. 2."""
        if self.sampler is None:
            return SamplerOutput()
        salience = videos.salience().index_select(0, grouping.video)
        samples = self.sampler(question, locations, self.positions, salience, frame_scores)
        # With the positions added, a token says both what is at its points and where they are.
        values = videos.cells + self.positions.spatial_embeddings()
        tokens = trilinear_sum(values[..., None, :], samples, grouping)
        diversity = None
        if self.config.regulariser != "none":
            volume = videos.cells + videos.mean[:, None, None, None]
            diversity = diversity_loss(self.config, tokens, volume, grouping.video)
        return SamplerOutput(samples, tokens, diversity)

    def _mix_visual_tokens(
        self, gates: Tensor, video_mean: Tensor, sampled_tokens: Tensor | None
    ) -> Tensor:
        """Mix the video's mean (N, d) and the sampled tokens (N, Q, d) into one vector (N, d).

        The first of the `gates` (N, 1 + Q) weighs the mean, and the others weigh the tokens.
        """
        mixture = torch.zeros_like(video_mean)
        if self.config.tokens != "local":
            mixture = mixture + gates[:, :1] * video_mean
        if sampled_tokens is not None:
            mixture = mixture + (gates[:, 1:, None] * sampled_tokens).mean(1)
        return mixture

    def _mention_loss(
        self,
        locations: Locations,
        videos: EncodedVideos,
        other_videos: Tensor | None,
        grouping: Grouping,
    ) -> Tensor:
        """Return the loss of picking each question's video among the batch's and `other_videos`."""
        video_means = videos.mean
        if other_videos is not None:
            video_means = torch.cat([video_means, self.video.embed(other_videos).mean(1)])
        return mention_loss(locations, video_means, grouping.video)
