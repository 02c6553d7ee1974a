"""What a model declares of itself. Reading it loads no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vqa.common.errors import VqaError
from vqa.stores.features.kinds import Kind
from vqa.stores.runs.earlier_settings import EARLIER_PRESETS
from vqa.stores.runs.manifests import RecordKind
from vqa.tasks import settings
from vqa.tasks.settings import Settings

if TYPE_CHECKING:
    from vqa.tasks.base import Task

GENERATING = ("eval.beam", "eval.max_length", "eval.length_penalty")
READING_DIALOGUES = ("data.captions", "data.min_word_count", "data.max_history")
FROM_BERT = ("train.pretrained", "train.bert")


@dataclass(frozen=True)
class Row:
    """A line of an ablation table."""

    name: str
    settings: dict[str, Any]
    tables: tuple[int, ...] = ()  # of the paper
    paper: float | None = None
    main: bool = False
    blind: bool = False
    preset: str | None = None  # that has the part which it takes away, if not all do
    not_for: tuple[str, ...] = ()  # presets that cannot run it


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    records: RecordKind
    features: tuple[Kind, ...]  # that it can read; the first is also its default set's name
    config: type  # of its `model` settings
    presets: Mapping[str, Mapping[str, Any]]
    task: Callable[[Settings[Any]], "type[Task]"]
    rows: Sequence[Row]
    default_table: int | None = None
    paper_metric: str | None = None  # what the rows' `paper` figures are
    check: Callable[[Settings[Any]], None] = field(default=lambda _: None)
    unused: Callable[[Settings[Any]], Sequence[str]] = field(default=lambda _: ())
    parse_switch: str | None = None  # the `model` setting that makes it read parses
    downloads: Callable[[Settings[Any]], Mapping[str, Callable[[], object]]] = field(
        default=lambda _: {}
    )
    code: str | None = None  # the hash of its file, if it is not ours

    def settings(self, preset: str | None, *layers: Mapping[str, Any]) -> Settings[Any]:
        if preset is not None and preset not in self.presets:
            raise VqaError(f"The preset is one of {', '.join(self.presets)}, not {preset}.")
        base = self.presets[preset] if preset else {}
        chosen = settings.layered(self.config, self.name, base, *layers)
        self.check(chosen)
        return chosen

    def preset_version(self, preset: str) -> int:
        return len(EARLIER_PRESETS.get((self.name, preset), [])) + 1

    def settings_at(self, preset: str, version: int, *layers: Mapping[str, Any]) -> Settings[Any]:
        """As `settings`, from the values that this version of the preset had."""
        earlier = EARLIER_PRESETS.get((self.name, preset), [])
        if version > len(earlier):
            return self.settings(preset, *layers)
        return self.settings(None, earlier[version - 1], *layers)

    def has_setting(self, key: str) -> bool:
        return settings.full_name(self.config, key) is not None

    def reads_parses(self, chosen: Settings[Any]) -> bool:
        return bool(self.parse_switch and getattr(chosen.model, self.parse_switch))
