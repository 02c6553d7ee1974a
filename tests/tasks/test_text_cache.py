"""The disk cache of a frozen network's states."""

from concurrent.futures import ThreadPoolExecutor

import torch
from safetensors.torch import load_file

from tests import helpers
from vqa.pretrained.hub import cache_folder
from vqa.tasks.frozen import FrozenTexts

TEXTS = [(number, *[1] * (number % 20)) for number in range(1500)]


def precompute(texts, cache_key="weights"):
    """Precompute as a new job would, check every text's states, and return the texts encoded."""
    encoded = []

    def network(ids):
        encoded.extend(map(tuple, ids.tolist()))
        return ids[..., None].float()

    frozen = FrozenTexts("toy", cache_key, lambda: network, torch.device("cpu"))
    frozen.precompute(texts)
    assert all(tuple(frozen.states(ids)[:, 0].tolist()) == ids for ids in texts)
    return encoded


def block_files():
    return sorted(cache_folder().rglob("*.safetensors"))


def count_stored_texts():
    return sum(len(load_file(path)["ends"]) for path in block_files())


def test_only_a_new_text_is_encoded_and_stored():
    assert sorted(precompute(TEXTS)) == TEXTS
    assert precompute([(2000,), *TEXTS]) == [(2000,)]
    assert precompute(TEXTS[::7]) == []
    assert count_stored_texts() == len(TEXTS) + 1
    assert precompute(TEXTS[:1], "other weights") == TEXTS[:1]


def test_jobs_at_the_same_time_encode_each_text_once():
    with ThreadPoolExecutor(3) as jobs:
        encoded = list(jobs.map(precompute, [TEXTS[:1000], TEXTS[500:], TEXTS[::2]]))
    assert sorted(ids for texts in encoded for ids in texts) == TEXTS
    assert count_stored_texts() == len(TEXTS)


def test_the_texts_of_a_damaged_block_are_encoded_again():
    precompute(TEXTS)
    flipped, emptied = block_files()[:2]
    lost_count = len(load_file(flipped)["ends"]) + len(load_file(emptied)["ends"])
    helpers.flip_a_bit(flipped)
    emptied.write_bytes(b"")
    assert len(precompute(TEXTS)) == lost_count
    assert precompute(TEXTS) == []
