"""What a model attended to for one question, as plain arrays for the figures."""

import torch

from vqa.datasets.records import Dialogue
from vqa.model.dsr.model import Dsr
from vqa.model.scga.config import START
from vqa.model.scga.decoder import Packing
from vqa.model.scga.model import Scga
from vqa.report.findings import Resolution, Sampled
from vqa.train.dsr_task import DsrBatch
from vqa.train.scga_task import ScgaBatch, ScgaTask, words_of


def sampled_points(model: Dsr, batch: DsrBatch, row: int) -> Sampled | None:
    """The last sampler layer's points, or None for a variant that samples none."""
    samples = model(batch.inputs).samples
    if not samples or model.visual is None:
        return None
    points, weights = (x[row].cpu().numpy() for x in samples[-1])
    return Sampled((points.reshape(-1, 3) + 0.5) / model.visual.encoder.sides, weights.ravel())


def resolution(task: ScgaTask, model: Scga, batch: ScgaBatch, record: Dialogue) -> Resolution:
    resolved, answer = model.resolve(batch.inputs), task.search(model, batch)[0]
    device, turn, history = batch.previous.device, int(resolved.turn[0]), task.history(record)
    previous = torch.tensor([START, *answer[:-1]], device=device)
    packing = Packing(torch.arange(len(answer), device=device), 1, len(answer))
    words, pointer, question = task.logits(
        model, batch._replace(previous=previous, packing=packing)
    )
    copied = []
    for place, word in enumerate(answer):
        generated = words[place, word] if word < words.shape[1] else -torch.inf
        copied.append(bool((pointer[place][question[place] == word] > generated).any()))
    chosen = words_of(history[turn])[: model.config.max_tokens] or ["(none)"]
    attention, videos = resolved.text_attention, batch.inputs.videos
    return Resolution(
        history=history,
        turn=turn,
        turn_words=chosen,
        question=batch.asked[0],
        attention=None
        if attention is None
        else attention[0].mean(0)[:, : len(chosen)].cpu().numpy(),
        answer=task.spell(answer, batch.asked[0]),
        copied=copied,
        edges=None if videos is None else videos.edges[0].cpu().numpy(),
    )
