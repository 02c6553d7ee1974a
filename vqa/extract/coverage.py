"""Records against videos, before any work: which spans they ask for, and how many have no video."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from vqa.common.console import say, warn
from vqa.common.errors import VqaError, some
from vqa.datasets.reading import renamed
from vqa.datasets.records import Span
from vqa.stores.features.names import Ambiguous, Names
from vqa.stores.features.tables import Table

SAMPLED = 500


@dataclass
class Coverage:
    """Of one data set."""

    records: int = 0
    matched: int = 0
    unmatched: set[str] = field(default_factory=set)
    # Video -> span, or None for the whole -> the first row that asks for it.
    asked: dict[str, dict[Span | None, str]] = field(default_factory=lambda: defaultdict(dict))
    ambiguous: Ambiguous | None = None


def measure(tables: Mapping[str, Table], names: Names) -> Coverage:
    found = Coverage()
    for table in tables.values():
        given = table.combined("video", "alias", "path", "start", "end")
        _, first, counts = np.unique(given.codes, return_index=True, return_counts=True)
        places = table.columns["where"].map(str)[first] if "where" in table.columns else first
        found.records += len(table)
        for (video, alias, path, start, end), count, where in zip(
            given.distinct(), counts.tolist(), places, strict=True
        ):
            try:
                known = names.resolve(video, alias, path)
            except Ambiguous as error:
                found.ambiguous = error
                continue
            if known is None:
                found.unmatched.add(video)
                continue
            found.matched += count
            span = None if start is None else (start, end)
            found.asked[known].setdefault(span, f"{table.attributes['source']['name']}, {where}")
    return found


def _shared_start(names: list[str]) -> str:
    same = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in same)


def _affixes(names: list[str]) -> Iterator[tuple[str, str]]:
    """What most of these names may have been given before and after."""
    yield "", ""
    shared = _shared_start(names), _shared_start([name[::-1] for name in names])[::-1]
    parts = (
        re.fullmatch(r"([^\d_.-]*[_-]?).*?(\.\w+|_[a-z]\w*|)", name, re.DOTALL) for name in names
    )
    usual = Counter(part.groups() for part in parts if part).most_common(2)
    for before, after in [shared, *(pair for pair, _ in usual)]:
        before, after = before.rstrip("0123456789"), after.lstrip("0123456789")
        yield from [(before, ""), ("", after), (before, after)]


def _patterns(asked: list[str], there: list[str]) -> Iterator[tuple[str, str]]:
    widths = Counter(
        len(digits) for name in there for digits in re.findall(r"\b0\d+|(?<=\D)0\d+", name)
    )
    holes = {"{}": "", "{:lower}": "letter case", "{:upper}": "letter case"}
    holes |= {f"{{:0{width}}}": "lost zeros" for width, _ in widths.most_common(2)}
    for old in dict.fromkeys(_affixes(asked)):
        for new in dict.fromkeys(_affixes(there)):
            ending = "an extension" if "." in old[1] + new[1] else "a suffix"
            for hole, cause in holes.items():
                causes = [
                    "a prefix" if old[0] != new[0] else "",
                    cause,
                    ending if old[1] != new[1] else "",
                ]
                source = f"{old[0]}{{}}{old[1]}=" if any(old) else ""
                if not re.search("[{}=]", "".join(old + new)):
                    yield source + new[0] + hole + new[1], " and ".join(filter(None, causes))


def guess(unmatched: Collection[str], videos: Collection[str]) -> str | None:
    """Why the names do not meet, with the flag that mends it."""
    asked, there = (
        sorted({name.rpartition("/")[2] for name in own}) for own in (unmatched, videos)
    )
    asked, known = asked[:: max(1, len(asked) // SAMPLED)], set(there)
    patterns = _patterns(asked, there[:: max(1, len(there) // SAMPLED)])
    scores = {one: sum(renamed(name, one[0]) in known for name in asked) for one in patterns}
    (pattern, cause), hits = max(scores.items(), key=lambda item: (item[1], -len(item[0][0])))
    if not hits or (
        hits < 0.5 * len(asked) and hits * len(unmatched) < 0.5 * len(asked) * len(known)
    ):
        return None
    example = next(name for name in asked if renamed(name, pattern) in known)
    return (
        f"The likely cause is {cause}: the sheet has {example}, and the video is "
        f"{renamed(example, pattern)}. Pass --video-names {shlex.quote(pattern)}."
    )


def announce(
    dataset: str, kind: str, found: Coverage, videos: Collection[str], *, fresh: bool
) -> None:
    """`fresh` is for a file that this command brings, which can still be refused at no cost."""
    if found.ambiguous and fresh:
        raise found.ambiguous
    line = f"{dataset}: {found.matched:,} of {found.records:,} {kind} have a video."
    if found.ambiguous:
        warn(f"{line} {found.ambiguous}")
    elif not found.unmatched:
        say(line)
    elif found.matched > found.records / 2 or not (cause := guess(found.unmatched, videos)):
        warn(
            f"{line} Not found: {some(sorted(found.unmatched), 3)}. Videos are named as "
            f"{min(videos)}."
        )
    elif found.matched or not fresh:
        warn(f"{line} {cause}")
    else:
        raise VqaError(f"{line} {cause}")
