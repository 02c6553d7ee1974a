"""Removing this machine's folders from the tables and pages that get passed on."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from vqa.datasets.records import shortest_names
from vqa.report.result import Result
from vqa.report.sheet import Sheet

# A path from the root, the home folder or a parent folder. Its folders' names may have spaces.
_PATH_IN_A_SENTENCE = re.compile(r"(?<![\w.:/<)-])(?:~|\.\.)?/(?:[^/,;\n]*[^/,;\s]/)+[^\s/,;)'\"]+")
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(@\S+)?")
_LONGEST_PATH_IN_TERMINAL = 24  # characters, in a table's cell


def is_hub_name(text: str) -> bool:
    """Return whether a text has the form OWNER/NAME or OWNER/NAME@REVISION, and is no file here."""
    return bool(_HUB_NAME.fullmatch(text)) and not os.path.exists(text)


def _texts_in(value: Any) -> Iterator[str]:
    """Yield every text in a value, however deep it lies in lists and dicts, except prompts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        # A slash in a prompt, as in "yes/no", marks no folder.
        yield from _texts_in([item for key, item in value.items() if not key.endswith("prompt")])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)


def _other_paths(result: Result) -> Iterator[str]:
    """Yield the paths, other than those of runs, that a result's tables could mention."""
    protocol = dict(result.protocol)
    sentences = [*result.notes, *(protocol.pop(key, None) or "" for key in ("pretrained", "vlm"))]
    for sentence in sentences:
        yield from _PATH_IN_A_SENTENCE.findall(sentence)
    for text in _texts_in([result.model, result.store, protocol, result.settings]):
        if "/" in text.strip("/") and not is_hub_name(text):
            yield text


def _run_paths(result: Result) -> list[str]:
    """Return the paths of a result's run, of its parent, and of an evaluation kept elsewhere."""
    paths = [result.run]
    if parent := result.protocol.get("parent"):
        paths.append(parent)
    if not result.folder.path.is_relative_to(result.run):
        paths.append(str(result.folder.path))
    return paths


def _is_beneath_working_folder(path: str) -> bool:
    return not os.path.isabs(path) and not path.startswith(("..", "~"))


def _name_runs(paths: Sequence[str]) -> dict[str, str]:
    """Give each run a name of its own that shows no folder above the working folder.

    A name such as "runs/dsr" stays. Of a longer path, only the end is kept. Runs elsewhere that
    would then share a name are numbered, in the order of `paths`.
    """
    nearby_paths = [path for path in paths if _is_beneath_working_folder(path)]
    name_by_folder = {}
    for path, short_name in shortest_names(nearby_paths).items():
        name_by_folder[os.path.realpath(path)] = path if path.count("/") <= 1 else short_name
    name_counts = Counter(name_by_folder.values())
    for folder in map(os.path.realpath, paths):
        if folder not in name_by_folder:
            name = PurePath(folder).name
            name_counts[name] += 1
            count = name_counts[name]
            name_by_folder[folder] = name if count == 1 else f"{name} ({count})"
    return {path: name_by_folder[os.path.realpath(path)] for path in paths}


def _any_of(paths: Iterable[str]) -> str:
    """Return a pattern for the longest of these paths that begins at a place in a text."""
    longest_first = sorted(paths, key=len, reverse=True)
    return rf"(?<![\w/.-])(?:{'|'.join(map(re.escape, longest_first))})"


def _rewrite_sheet(sheet: Sheet, rewrite: Callable[[str], str]) -> Sheet:
    """Return a copy of a table, with a function applied to each of its texts."""
    return replace(
        sheet,
        title=rewrite(sheet.title),
        header=list(map(rewrite, sheet.header)),
        rows=[list(map(rewrite, row)) for row in sheet.rows],
        notes=list(map(rewrite, sheet.notes)),
        findings=list(map(rewrite, sheet.findings)),
    )


class PathShortener:
    """Replaces each path that some results hold by a short name, wherever a text mentions it.

    Only known paths are replaced, because a folder's name may have spaces, and a user's question
    may have slashes.
    """

    def __init__(self, results: Iterable[Result]) -> None:
        """Collect the paths in the results, give each a short name, and compile their pattern."""
        results = list(results)
        results += [result.blind_run for result in results if result.blind_run]
        names = {path: PurePath(path).name for result in results for path in _other_paths(result)}
        self._run_names = _name_runs([path for result in results for path in _run_paths(result)])
        names |= self._run_names
        # A bare name has no folders to hide.
        names = {path: name for path, name in names.items() if "/" in path}
        # Titles have models' names in capitals.
        self._names = {path.upper(): name.upper() for path, name in names.items()} | names
        self._known_path = re.compile(_any_of(self._names))

    def shorten(self, text: str) -> str:
        """Return the text with a short name in place of each path."""
        if not self._names:
            return text
        return self._known_path.sub(lambda match: self._names[match[0]], text)

    def shorten_sheet(self, sheet: Sheet) -> Sheet:
        """Return a copy of a table, without paths in its title, its cells or its notes."""
        return _rewrite_sheet(sheet, self.shorten)

    def abbreviate_runs(self, sheets: Iterable[Sheet]) -> tuple[list[Sheet], dict[str, str]]:
        """Shorten only the runs' paths that would crowd a terminal's tables.

        Return the new tables, and the path behind each short name in them.
        """
        path_by_name: dict[str, str] = {}
        long_paths = [path for path in self._run_names if len(path) > _LONGEST_PATH_IN_TERMINAL]
        if not long_paths:
            return list(sheets), path_by_name

        def abbreviate(match: re.Match[str]) -> str:
            name = self._run_names[match[0]]
            if name != match[0]:
                path_by_name[name] = match[0]
            return name

        # A file inside a run keeps its whole path, so that it can be opened.
        run_path = re.compile(rf"{_any_of(long_paths)}(?![\w/-]|\.\w)")
        rewrite = partial(run_path.sub, abbreviate)
        return [_rewrite_sheet(sheet, rewrite) for sheet in sheets], path_by_name
