"""DSR and SCGA at the papers' sizes, against the literal models, on random batches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import Row, race
from tests.reference import dsr as literal_dsr
from tests.reference import inputs
from tests.reference import scga as literal_scga
from vqa.common.hardware import best_precision
from vqa.model.dsr.buckets import logits_by_length
from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.model import Dsr
from vqa.model.products import FastCpuProducts
from vqa.model.scga.beam import beam_search
from vqa.model.scga.config import ScgaConfig
from vqa.model.scga.model import Scga
from vqa.model.scga.scoring import multi_label_loss

GRIDS, PIECES, ANSWERS = (32, 7, 7, 2048), 30522, 171
OBJECTS, WORDS = (15, 6, 2048), 6000
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def moved(batch: Any, device: torch.device) -> Any:
    return tree_map_only(Tensor, lambda x: x.to(device), batch)


def within(precision: str, device: torch.device, work: Callable[[], Any]) -> Any:
    with torch.autocast(device.type, DTYPES.get(precision), enabled=precision in DTYPES):
        return work()


def stepper(model: nn.Module) -> Callable[..., None]:
    """A whole step over one or more batches. Both sides get the same fused optimiser."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

    def step(loss: Callable[[], Tensor], batches: int = 1) -> None:
        for _ in range(batches):
            loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def dsr(device: torch.device) -> Iterator[Row]:
    gpu, best = device.type == "cuda", best_precision(device.type)
    model = Dsr(DsrConfig(), PIECES, ANSWERS, GRIDS).to(device)
    batch = moved(inputs.dsr_batch([16] * (8 if gpu else 2), GRIDS, PIECES, (10, 24)), device)
    count, step = len(batch.tokens), stepper(model)
    targets = torch.randint(ANSWERS, (count,), device=device)

    def loss(forward: Callable[[Any], Any]) -> Tensor:
        logits, diversity, *_ = forward(batch)
        return functional.cross_entropy(logits.float(), targets) + 0.01 * diversity

    literal = partial(literal_dsr.forward, model)
    runs = [("fp32", literal), ("fp32", model), *[(best, model)] * (best != "fp32")]
    works = [partial(step, partial(within, p, device, partial(loss, f))) for p, f in runs]
    slow, exact, *mixed = (count / seconds for seconds in race(*works, rounds=5 if gpu else 2))
    yield Row("DSR training, fp32", exact, slow, "questions/s")
    for rate in mixed:
        yield Row(f"DSR training, {best} against fp32", rate, slow, "questions/s")
        with FlopCounterMode(display=False) as counter:
            works[-1]()
        reached = counter.get_total_flops() * rate / count
        square = torch.randn(2 * [8192 if gpu else 2048], device=device, dtype=DTYPES[best])
        peak = 2 * len(square) ** 3 / race(lambda square=square: square @ square)[0]
        yield Row("  against one large matrix product", reached / 1e9, peak / 1e9, "GFLOP/s")

    model.eval()
    # Evaluation takes all of a video's questions together.
    batch = moved(inputs.dsr_batch([64] * (2 if gpu else 1), GRIDS, PIECES, (10, 24)), device)
    slot, size = batch.grouping
    parts = [
        batch._replace(tokens=t, governors=g, grouping=type(batch.grouping)(s, size))
        for t, g, s in zip(*(x.split(128 if gpu else 16) for x in (*batch[:2], slot)), strict=True)
    ]

    def plain() -> None:
        for part in parts:
            literal(part)

    def with_our_products() -> None:
        with FastCpuProducts():
            plain()

    with torch.no_grad():
        times = race(
            lambda: model(batch) if gpu else logits_by_length(model, batch),
            plain,
            *[with_our_products] * (not gpu),
            rounds=2,
        )
    ours, slow, *helped = (len(slot) / seconds for seconds in times)
    yield Row("DSR evaluation, fp32, 64 questions a video", ours, slow, "questions/s")
    for rate in helped:
        yield Row("  against the same with our matrix products", ours, rate, "questions/s")


def scga(device: torch.device) -> Iterator[Row]:
    model, best = Scga(ScgaConfig(), WORDS, OBJECTS).to(device), best_precision(device.type)
    batch = inputs.scga_batch(3, 10, OBJECTS, WORDS, (4, 18))  # AVSD's ten turns and lengths
    batch, (previous, targets, packing) = moved(
        (batch, inputs.scga_answers(batch, WORDS, (3, 22))), device
    )
    step = stepper(model)

    def fast() -> Tensor:
        logits = model(batch, previous.flatten()[packing.places], packing)
        question = batch.question[packing.places // packing.length]
        return multi_label_loss(*logits, question, targets.flatten()[packing.places])

    literal = partial(literal_scga.loss, model, batch, previous, targets)
    losses = fast, literal, partial(literal, pairs=False), partial(within, best, device, fast)
    ours, slow, split, mixed = (len(targets) / t for t in race(*(partial(step, f) for f in losses)))
    yield Row("SCGA training, fp32", ours, slow, "questions/s")
    yield Row("  against the same with a split GAT score", ours, split, "questions/s")
    if best != "fp32":
        yield Row(f"SCGA training, {best} against fp32", mixed, slow, "questions/s")


def beam(device: torch.device) -> Iterator[Row]:
    model = Scga(ScgaConfig(), WORDS, OBJECTS).to(device).eval()
    batch = moved(inputs.scga_batch(128, 10, OBJECTS, WORDS, (4, 18), asked=1), device)
    # An untrained model would stop at once. With this penalty both sides search 30 words.
    search, few = (5, 30, 10.0), 8

    def one_at_a_time() -> None:
        for row in range(few):
            literal_scga.beam_search(model, literal_scga.one_dialogue(batch, row), *search)

    ours, slow = race(lambda: beam_search(model, batch, *search), one_at_a_time, rounds=2)
    yield Row("SCGA beam search, fp32", len(batch.question) / ours, few / slow, "dialogues/s")
