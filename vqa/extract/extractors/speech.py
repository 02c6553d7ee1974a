"""`--features speech`: timed text, from a subtitle file, a subtitle stream, or else Whisper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from vqa.common.console import warn
from vqa.common.errors import VideoError, VqaError
from vqa.extract.extractors.base import Download, Extractor, FeatureSpec, Network
from vqa.extract.extractors.revisions import at_recorded_revision
from vqa.extract.inputs import SpeechRequest, SpeechSources
from vqa.extract.networks.transcription import transcribe
from vqa.extract.recipes import BaseRecipe, RecipeOptions
from vqa.media import subtitle_files
from vqa.media.subtitles import plain_cues, read_subtitles
from vqa.media.tracks import Cue
from vqa.pretrained import hub
from vqa.stores.features.speech import Line, Speech
from vqa.stores.features.store import Recipe

if TYPE_CHECKING:
    import torch

    from vqa.extract.networks.whisper import Whisper

_DEFAULT_NAME = "openai/whisper-small"
# Its commit and hash are written here, so that a recipe can be made without downloading it.
_DEFAULT_SOURCE = f"{_DEFAULT_NAME}@973afd24965f72e36ca33b3055d56a652f456b4d"
_DEFAULT_WEIGHTS_SHA256 = "1d7734884874f1a1513ed9aa760a4f8e97aaa02fd6d93a3a85d27b2ae9ca596b"
_SAMPLE_RATE = 16_000  # of every Whisper model
_OPTION = "--transcriber"


@dataclass(frozen=True, kw_only=True)
class SpeechRecipe(BaseRecipe):
    """Its `sources` have the transcriber as "weights", and any folder of "subtitles"."""

    weights_sha256: str = _DEFAULT_WEIGHTS_SHA256
    order: str = "subtitle file, subtitle stream, transcriber"
    decoding: str = "greedy, audible stretches only, times from attention"

    @property
    def subtitle_folder(self) -> Path | None:
        return Path(self.sources["subtitles"]) if "subtitles" in self.sources else None


class SpeechExtractor(Extractor[SpeechRecipe]):
    name = "speech"
    kind = "speech"

    def parse_recipe(self, stored: Recipe) -> SpeechRecipe:
        return SpeechRecipe.from_stored(stored)

    def resolve(
        self, options: RecipeOptions, pinned: SpeechRecipe | None
    ) -> FeatureSpec[SpeechRecipe]:
        """Build the recipe. Only a transcriber that the options name is downloaded now."""
        defaults = pinned or SpeechRecipe(sources={"weights": _DEFAULT_SOURCE})
        sources = dict(defaults.sources)
        weights_sha256 = defaults.weights_sha256
        if options.transcriber:
            source = hub.absolute_if_local(options.transcriber)
            source = at_recorded_revision(source, defaults.sources, defaults.weights_sha256)
            weights_sha256 = hub.weights_hash(_transcriber_folder(source))
            sources["weights"] = hub.pinned_source(source, _OPTION, needs="speech processor")
        subtitle_files.forget_listings()
        if folder := options.subtitles or defaults.subtitle_folder:
            sources["subtitles"] = str(_checked_subtitle_folder(Path(folder)))
        recipe = SpeechRecipe(weights_sha256=weights_sha256, sources=sources)
        return FeatureSpec(extractor=self, recipe=recipe)

    def resolve_for_run(
        self, options: RecipeOptions, recipe: SpeechRecipe
    ) -> FeatureSpec[SpeechRecipe]:
        """Build a run's recipe. New videos do not need the subtitles that it was trained on."""
        folder = recipe.subtitle_folder
        if folder and not (folder.is_absolute() and folder.is_dir()):
            warn(f"The run's --subtitles {folder} is not here. Put subtitles beside the videos.")
            recipe = replace(recipe, sources={"weights": recipe.sources["weights"]})
        return self.resolve(RecipeOptions(transcriber=options.backbone_weights), recipe)

    def input_request(self, recipe: SpeechRecipe) -> SpeechRequest:
        return SpeechRequest()

    def companion_file(self, spec: FeatureSpec[SpeechRecipe], video: Path) -> Path | None:
        return subtitle_files.find_subtitle_file(video, spec.recipe.subtitle_folder)

    def load_network(
        self, spec: FeatureSpec[SpeechRecipe], device: "torch.device", precision: str
    ) -> Network:
        subtitle_files.forget_listings()  # A worker may have listed the folders for another job.
        return _SpeechReader(spec.recipe, device, precision)

    def downloads(self, options: RecipeOptions) -> list[Download]:
        """Return the transcriber. Videos with subtitles do not need the default one."""
        name = str(options.transcriber or _DEFAULT_NAME)
        source = _DEFAULT_SOURCE if name == _DEFAULT_NAME else name
        fetch = partial(_transcriber_folder, source)
        return [Download(name, fetch, required=bool(options.transcriber))]

    def fetch_for_run(self, recipe: SpeechRecipe) -> Path:
        return _transcriber_folder(recipe.sources["weights"])


class _SpeechReader:
    """Takes each video's lines from the first source that it has. Whisper loads on first use."""

    def __init__(self, recipe: SpeechRecipe, device: "torch.device", precision: str) -> None:
        self.recipe = recipe
        self.device = device
        self.precision = precision

    def __call__(self, videos: Sequence[SpeechSources]) -> list[Speech]:
        return [self._read(sources) for sources in videos]

    def _read(self, sources: SpeechSources) -> Speech:
        """Return the lines of one video or span, with their origin."""
        if file := subtitle_files.find_subtitle_file(sources.path, self.recipe.subtitle_folder):
            lines = _lines_within(read_subtitles(file), sources.interval)
            return Speech.from_lines(lines, origin="subtitle file")
        if cues := sources.cues():
            lines = _lines_within(plain_cues(cues), sources.interval)
            return Speech.from_lines(lines, origin="subtitle stream")
        audio = sources.audio(_SAMPLE_RATE)
        if not audio.has_track:
            return Speech.from_lines([], origin="no sound track")
        if isinstance(self._whisper_or_error, VqaError):
            raise VideoError(f"it has no subtitles, and needs Whisper. {self._whisper_or_error}")
        return Speech.from_lines(transcribe(self._whisper_or_error, audio), origin="transcriber")

    @cached_property
    def _whisper_or_error(self) -> "Whisper | VqaError":
        """Load the transcriber. A failure is kept, so that each video does not try it again."""
        from vqa.extract.networks.whisper import Whisper

        try:
            folder = _transcriber_folder(self.recipe.sources["weights"])
            if hub.weights_hash(folder) != self.recipe.weights_sha256:
                return VqaError(
                    f"{folder} has other weights than the feature set was begun with. Restore "
                    "them, or extract with another --name."
                )
            return Whisper(folder, self.device, self.precision)
        except VqaError as error:
            return error


def _lines_within(cues: list[Cue], interval: tuple[float, float]) -> list[Line]:
    """Return the plain cues that are shown at some time in an interval, with their own times."""
    start, end = interval
    return [Line(*cue) for cue in cues if start <= cue.start < end or cue.start < start < cue.end]


def _transcriber_folder(source: str) -> Path:
    """Return the folder of a Whisper model. Another model is refused before it is downloaded."""
    config = hub.read_config(hub.pretrained_file(source, "config.json", _OPTION), _OPTION)
    if config.get("model_type") != "whisper":
        raise VqaError(
            f"{source} is a {config.get('model_type')} model. Give {_OPTION} a Whisper model, such "
            f"as {_DEFAULT_NAME}."
        )
    return hub.pretrained_folder(source, _OPTION, needs="speech processor")


def _checked_subtitle_folder(folder: Path) -> Path:
    """Return the absolute path of `--subtitles`, which must be a folder with subtitle files."""
    folder = folder.expanduser().absolute()
    if not folder.is_dir():
        raise VqaError(f"{folder} is not a folder. Give --subtitles the folder of subtitle files.")
    if not subtitle_files.index_folder(folder):
        suffixes = ", ".join(subtitle_files.SUFFIXES)
        raise VqaError(f"{folder} holds no subtitle files ({suffixes}). Check --subtitles.")
    return folder
