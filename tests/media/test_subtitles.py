"""Finding and reading subtitle files as users have them."""

from pathlib import Path

import pytest

from vqa.common.errors import VideoError
from vqa.media.subtitle_files import find_subtitle_file, forget_listings
from vqa.media.subtitles import read_subtitles

SRT = """1
00:00:01,000 --> 00:00:02,500
{\\an8}<i>Café</i> &
<font color="red">tea</font>

2
00:00:02,000 --> 00:00:04,000
Room
101
"""
VTT = """WEBVTT - a title

STYLE
::cue { color: red }

first
00:01.000 --> 00:02.500 align:start
<v Ann>Café</v><00:01.200><c> &amp;</c><00:01.900> tea

NOTE checked at 00:03.000

second
00:00:02.000 --> 00:00:04.000
Room
101"""
ASS = r"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:02.00,0:00:04.00,Default,,0,0,0,,Room\h101
Comment: 0,0:00:00.00,0:00:09.00,Default,,0,0,0,,Check this
Dialogue: 0,0:00:00.00,0:00:09.00,Default,,0,0,0,,{\p1}m 0 0 l 9 9{\p0}
Dialogue: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\i1}Café{\i0} &\Ntea
Dialogue: 1,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\bord4}Café &\Ntea
"""
ROLLING = """WEBVTT

00:00.000 --> 00:02.000
\x20
so we<00:00.500><c> went</c>

00:02.000 --> 00:02.010
so we went
\x20

00:02.010 --> 00:04.000
so we went
home

00:05.000 --> 00:06.000
home
"""


def read(content, name="clip.srt"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_subtitles(Path(name))


@pytest.mark.parametrize("text", [SRT, VTT, ASS], ids=["srt", "vtt", "ass"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_each_format_gives_the_same_plain_cues(text, encoding, newline):
    cues = read(text.replace("\n", newline).encode(encoding))
    assert cues == [(1, 2.5, "Café & tea"), (2, 4, "Room 101")]


def test_rolling_captions_give_each_row_once_and_a_later_repetition_stays():
    assert read(ROLLING) == [(0, 2.01, "so we went"), (2.01, 4, "home"), (5, 6, "home")]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("", "no SRT, WebVTT or ASS"),
        ("<html>Not found</html>", "no SRT, WebVTT or ASS"),
        (SRT.replace("00:00:04,000", "00:00:0x"), "line 7"),
        (SRT[: SRT.index("02,000")], "line 7"),
        (SRT.replace("00:00:04", "00:00:01"), "ends before it starts"),
        (SRT + "\0" * 40, "null bytes"),
        (SRT.encode("cp1252"), "Save them as UTF-8"),
        (VTT.replace("00:02.500", "2.5"), "line 7"),
        (ASS[:-30], "line 12"),
        (ASS.replace("0:00:04.00", "soon"), "soon"),
    ],
    ids=range(10),
)
def test_a_damaged_file_is_refused_by_name(content, fault):
    with pytest.raises(VideoError, match=rf"clip\.srt.*{fault}"):
        read(content)


def find(files, video="videos/clip.mp4", folder=None):
    for name in [video, *files]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    forget_listings()
    found = find_subtitle_file(Path(video), folder and Path(folder).absolute())
    return found and str(found.relative_to(Path.cwd()))


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("clip.SRT", ["clip2.srt", "clip.en.srt"]),
        ("clip.mp4.srt", []),
        ("clip.en-US.vtt", ["clip.de.srt", "clip.en.sdh.srt"]),
        ("clip.de.ass", ["clip.en.forced.srt", "clip.2.srt"]),
        ("clip.de.srt", ["clip.de.vtt", "clip.cut.srt", "clip.cut.mkv"]),
        ("Subs/clip.English.srt", ["other/clip.srt"]),
    ],
)
def test_the_file_beside_a_video_is_chosen_by_its_name(chosen, others):
    assert find([f"videos/{name}" for name in (chosen, *others)]) == f"videos/{chosen}"


def test_a_dot_in_a_videos_name_is_no_tag():
    assert find(["a.b.en.srt", "a.srt"], video="a.b.mp4") == "a.b.en.srt"


def test_the_named_folder_comes_first_and_its_subfolders_tell_namesakes_apart():
    files = ["subs/a/clip.srt", "subs/b/clip.srt", "videos/a/clip.srt", "videos/b/clip.mp4"]
    assert find(files, "videos/a/clip.mp4", "subs") == "subs/a/clip.srt"
    assert find([], "videos/b/clip.mp4", "subs") == "subs/b/clip.srt"
    assert find([], "videos/c/clip.mp4", "subs") is None
    assert find(["subs/x/y/other.srt"], "videos/other.mp4", "subs") == "subs/x/y/other.srt"


def test_files_that_fit_equally_well_are_named():
    with pytest.raises(VideoError, match=r"clip\.de\.srt, .*clip\.fr\.vtt"):
        find(["videos/clip.de.srt", "videos/clip.fr.vtt"])
