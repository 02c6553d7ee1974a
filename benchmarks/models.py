"""Times DSR and SCGA at the papers' sizes against the literal models, on random batches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import Row, median_seconds
from tests.reference import dsr as literal_dsr
from tests.reference import inputs
from tests.reference import scga as literal_scga
from vqa.common.hardware import best_precision
from vqa.model.dsr.buckets import logits_by_length
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import Dsr, DsrInput
from vqa.model.products import FastCpuProducts
from vqa.model.scga.beam import beam_search
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.model import Scga
from vqa.model.scga.scoring import multi_label_loss

# DSR's sizes. Lengths are the least and the most tokens.
GRID_SHAPE = (32, 7, 7, 2048)
WORD_PIECES = 30522
ANSWERS = 171
DSR_QUESTION_LENGTHS = (10, 24)
# SCGA's sizes, as in AVSD.
OBJECT_SHAPE = (15, 6, 2048)
WORDS = 6000
TURNS = 10
SCGA_QUESTION_LENGTHS = (4, 18)
SCGA_ANSWER_LENGTHS = (3, 22)

AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
MAX_GRADIENT_NORM = 5.0

Batch = TypeVar("Batch")


def to_device(batch: Batch, device: torch.device) -> Batch:
    """Move every tensor in a nest of tuples to the device."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), batch)


class Trainer:
    """Makes training steps to time. The fast and the literal model share one fused optimiser."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model = model
        self.device = device
        self.optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

    def step(self, compute_loss: Callable[[], Tensor], precision: str = "fp32") -> None:
        """Compute the loss in this precision, backpropagate, clip and update the weights."""
        dtype = AUTOCAST_DTYPES.get(precision)
        with torch.autocast(self.device.type, dtype, enabled=dtype is not None):
            loss = compute_loss()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()


def dsr(device: torch.device) -> Iterator[Row]:
    """Time DSR's training and evaluation."""
    model = Dsr(DsrConfig(), WORD_PIECES, ANSWERS, GRID_SHAPE).to(device)
    yield from _dsr_training(model, device)
    yield from _dsr_evaluation(model.eval(), device)


def _random_dsr_batch(video_count: int, questions_per_video: int, device: torch.device) -> DsrInput:
    question_counts = [questions_per_video] * video_count
    batch = inputs.dsr_batch(question_counts, GRID_SHAPE, WORD_PIECES, DSR_QUESTION_LENGTHS)
    return to_device(batch, device)


def _dsr_training(model: Dsr, device: torch.device) -> Iterator[Row]:
    """Time a training step in fp32, and in mixed precision if the device is faster in it."""
    on_gpu = device.type == "cuda"
    precision = best_precision(device.type)
    batch = _random_dsr_batch(8 if on_gpu else 2, questions_per_video=16, device=device)
    question_count = len(batch.tokens)
    targets = torch.randint(ANSWERS, (question_count,), device=device)
    trainer = Trainer(model, device)

    def loss(forward: Callable[[DsrInput], tuple[Tensor, ...]]) -> Tensor:
        logits, diversity, *_ = forward(batch)
        answer_loss = functional.cross_entropy(logits.float(), targets)
        return answer_loss + model.config.regulariser_weight * diversity

    literal_loss = partial(loss, partial(literal_dsr.forward, model))
    fast_loss = partial(loss, model)
    mixed_step = partial(trainer.step, fast_loss, precision)
    steps = [partial(trainer.step, literal_loss), partial(trainer.step, fast_loss)]
    if precision != "fp32":
        steps.append(mixed_step)
    seconds = median_seconds(*steps, rounds=5 if on_gpu else 2)
    literal_rate = question_count / seconds[0]
    yield Row("DSR training, fp32", question_count / seconds[1], literal_rate, "questions/s")
    if precision == "fp32":
        return

    mixed_rate = question_count / seconds[2]
    yield Row(f"DSR training, {precision} against fp32", mixed_rate, literal_rate, "questions/s")
    with FlopCounterMode(display=False) as counter:
        mixed_step()
    gigaflops = counter.get_total_flops() / seconds[2] / 1e9
    peak = _peak_gigaflops(device, AUTOCAST_DTYPES[precision])
    yield Row("  against one large matrix product", gigaflops, peak, "GFLOP/s")


def _peak_gigaflops(device: torch.device, dtype: torch.dtype) -> float:
    """Measure the device's GFLOP/s on the product of two large square matrices."""
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    (seconds,) = median_seconds(lambda: matrix @ matrix)
    return 2 * side**3 / seconds / 1e9


def _split_questions(batch: DsrInput, chunk_size: int) -> Iterator[DsrInput]:
    """Yield the batch's questions in chunks. Every chunk keeps all of the videos."""
    for start in range(0, len(batch.tokens), chunk_size):
        rows = slice(start, start + chunk_size)
        yield batch._replace(
            tokens=batch.tokens[rows],
            governors=batch.governors[rows],
            grouping=batch.grouping._replace(slot=batch.grouping.slot[rows]),
        )


def _dsr_evaluation(model: Dsr, device: torch.device) -> Iterator[Row]:
    """Time answering all of a video's questions at once, against the literal model in chunks."""
    on_gpu = device.type == "cuda"
    batch = _random_dsr_batch(2 if on_gpu else 1, questions_per_video=64, device=device)
    chunks = list(_split_questions(batch, 128 if on_gpu else 16))

    def literal() -> None:
        for chunk in chunks:
            literal_dsr.forward(model, chunk)

    def literal_with_fast_products() -> None:
        with FastCpuProducts():
            literal()

    if on_gpu:
        variants = [partial(model, batch), literal]
    else:
        variants = [partial(logits_by_length, model, batch), literal, literal_with_fast_products]
    with torch.no_grad():
        rates = [len(batch.tokens) / seconds for seconds in median_seconds(*variants, rounds=2)]
    yield Row("DSR evaluation, fp32, 64 questions a video", rates[0], rates[1], "questions/s")
    if not on_gpu:
        yield Row("  against the same with our matrix products", rates[0], rates[2], "questions/s")


def scga(device: torch.device) -> Iterator[Row]:
    """Time a training step of SCGA on three dialogues, in fp32 and in mixed precision."""
    model = Scga(ScgaConfig(), WORDS, OBJECT_SHAPE).to(device)
    precision = best_precision(device.type)
    batch = inputs.scga_batch(3, TURNS, OBJECT_SHAPE, WORDS, SCGA_QUESTION_LENGTHS)
    answers = inputs.scga_answers(batch, WORDS, SCGA_ANSWER_LENGTHS)
    batch = to_device(batch, device)
    previous_words, targets, packing = to_device(answers, device)
    trainer = Trainer(model, device)

    def fast_loss() -> Tensor:
        logits = model(batch, previous_words.flatten()[packing.places], packing)
        question = batch.question[packing.places // packing.length]
        return multi_label_loss(*logits, question, targets.flatten()[packing.places])

    literal_loss = partial(literal_scga.loss, model, batch, previous_words, targets)
    times = median_seconds(
        partial(trainer.step, fast_loss),
        partial(trainer.step, literal_loss),
        partial(trainer.step, partial(literal_loss, split_score=True)),
        partial(trainer.step, fast_loss, precision),
    )
    fast_rate, literal_rate, split_rate, mixed_rate = (len(targets) / seconds for seconds in times)
    yield Row("SCGA training, fp32", fast_rate, literal_rate, "questions/s")
    yield Row("  against the same with a split GAT score", fast_rate, split_rate, "questions/s")
    if precision != "fp32":
        label = f"SCGA training, {precision} against fp32"
        yield Row(label, mixed_rate, literal_rate, "questions/s")


def beam(device: torch.device) -> Iterator[Row]:
    """Time SCGA's batched, cached beam search against a search of one dialogue at a time."""
    dialogue_count = 128
    literal_count = 8  # The literal search is too slow for the whole batch.
    model = Scga(ScgaConfig(), WORDS, OBJECT_SHAPE).to(device).eval()
    batch = inputs.scga_batch(
        dialogue_count, TURNS, OBJECT_SHAPE, WORDS, SCGA_QUESTION_LENGTHS, last_turns=1
    )
    batch = to_device(batch, device)
    # An untrained model would stop at once. With this penalty both searches run for 30 words.
    options = {"beam_size": 5, "max_length": 30, "length_penalty": 10.0}

    def literal_search() -> None:
        for row in range(literal_count):
            literal_scga.beam_search(model, literal_scga.single_question(batch, row), **options)

    fast_search = partial(beam_search, model, batch, **options)
    fast_seconds, literal_seconds = median_seconds(fast_search, literal_search, rounds=2)
    fast_rate = dialogue_count / fast_seconds
    yield Row("SCGA beam search, fp32", fast_rate, literal_count / literal_seconds, "dialogues/s")
