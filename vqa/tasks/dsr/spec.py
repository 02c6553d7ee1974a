"""DSR's presets and ablation rows. A row's figure is accuracy on a tenth of AGQA."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

from vqa.hub import pretrained_file
from vqa.model.dsr.config import DsrConfig
from vqa.tasks.settings import Settings
from vqa.tasks.spec import GENERATING, READING_DIALOGUES, Row, Spec

BERT_OPTION = "--set train.bert=FOLDER"
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"train.pretrained": True},
    "small": {
        "model.width": 96,
        "model.heads": 4,
        "model.hidden": 192,
        "model.fusion_layers": 3,
        "model.pre_norm": True,
        "model.attention_dropout": 0.0,
        "model.grid_kernel": 1,
        "model.feature_dropout": 0.8,
        "model.feature_power": 0.25,
        "model.standardise": True,
        "model.sampler_layers": 1,
        "model.sampler_hidden": 192,
        "train.epochs": 16,
        "train.batch_size": 32,
        "train.group": 8,
        "train.learning_rate": 1.5e-3,
        "train.weight_decay": 0.05,
        "train.clip_norm": 1.0,
    },
}


def _sampling(kind: str, **settings: int) -> dict[str, Any]:
    return {"sampling": kind, **settings}


ROWS = [
    Row("full", {}, (3, 4, 5), 0.5324, main=True),
    Row("dense-2", _sampling("dense", dense_frames=2), (3,), 0.5021),
    Row("dense-4", _sampling("dense", dense_frames=4), (3,), 0.5120),
    Row("dense-8", _sampling("dense", dense_frames=8), (3,), 0.5075),
    Row("sparse-1", _sampling("sparse", sparse_clips=1), (4,), 0.5057),
    Row("sparse-2", _sampling("sparse", sparse_clips=2), (4,), 0.5217),
    Row("sparse-4", _sampling("sparse", sparse_clips=4), (4,), 0.5280, main=True),
    Row("sparse-16", _sampling("sparse", sparse_clips=16), (4,), 0.5293),
    Row("no-dependency", {"dependency": False}, (5,), 0.5226, main=True),
    Row("queries-5", {"queries": 5}, (5,), 0.4755),
    Row("queries-10", {"queries": 10}, (5,), 0.5129),
    Row("queries-50", {"queries": 50}, (5,), 0.5204),
    Row("global-only", {"tokens": "global"}, (5,), 0.5064, main=True),
    Row("local-only", {"tokens": "local"}, (5,), 0.4572, main=True),
    Row("no-regulariser", {"regulariser": "none"}, (5,), 0.5097, main=True),
    Row("contrastive", {"regulariser": "contrastive"}, (5,), 0.4984),
    Row("mcr", {"regulariser": "mcr"}, (5,), 0.5106),
    Row("random-57", _sampling("random", random_cells=57), (5,), 0.5181, main=True),
    Row("blind", {}, (), None, main=True, blind=True),
]


def _downloads(settings: Settings[DsrConfig]) -> dict[str, Callable[[], object]]:
    bert = partial(pretrained_file, settings.train.bert, option=BERT_OPTION)
    weights = {"BERT's weights": partial(bert, "model.safetensors")}
    return {
        "BERT's tokenizer": partial(bert, "tokenizer.json"),
        **(weights if settings.train.pretrained else {}),
    }


SPEC = Spec(
    name="dsr",
    records="questions",
    features=("grids", "vectors"),
    config=DsrConfig,
    presets=PRESETS,
    task=lambda _: resolve_name("vqa.tasks.dsr.task:DsrTask"),
    rows=ROWS,
    default_table=5,
    paper_metric="accuracy on a tenth of AGQA",
    unused=lambda _: (*GENERATING, *READING_DIALOGUES),
    parse_switch="dependency",
    downloads=_downloads,
)
