"""An older set joins a newer one only if its videos would still be read in the same way."""

from pathlib import Path

import pytest

from tests.helpers import painted
from tests.media.test_hdr import hdr_video, make_set_old, pq
from vqa.stores.features.store import Store

EXTRACT = "extract", "--features", "grids", "--grid-frames", 1, "--videos"


@pytest.mark.slow
def test_the_videos_of_an_older_set_are_read_again_before_a_merge(cli, by_colour):
    painted("new/a.mp4", "red")
    painted("ordinary/b.mp4", "green")
    hdr_video(Path("phone/c.mp4"), pq)
    cli(*EXTRACT, "new")
    for folder in ("ordinary", "phone"):
        cli(*EXTRACT, folder, "--store", f"{folder}.zarr")
        make_set_old(f"{folder}.zarr")

    assert "(c)" in cli("store", "merge", "ordinary.zarr", "phone.zarr", code=1).text
    cli("store", "merge", "ordinary.zarr")
    assert Store("features.zarr").videos("grids") == ["a", "b"]
