"""Stores of earlier formats are upgraded in memory, and change only when something is written."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import vqa
from tests.helpers import snapshot
from vqa.stores.features import ledger, node_files, tables
from vqa.stores.features.root import FORMAT_VERSION
from vqa.stores.features.store import Store
from vqa.stores.migrations import NOT_TONE_MAPPED

FROZEN = Path(__file__).parents[1] / "formats"


def unpack_store(version):
    """Unpack what a format version wrote into the folder vVERSION, and open its store."""
    shutil.unpack_archive(FROZEN / f"v{version}.zip", f"v{version}")
    return Store(f"v{version}/store")


def make_tone_mapping_store(path, old_store):
    """Create an empty store with an old store's recipe for grids, plus tone mapping."""
    store = Store.create(Path(path))
    store.ensure_set("grids", old_store.recipe("grids") | {"hdr": "tone-mapped"})
    return store


def test_format_1_is_read_as_the_newest_format():
    store = unpack_store(1)
    reason = "the file is empty. Copy or download it again."
    assert ledger.failures(store) == {"empty": {"grids": reason, "objects": reason}}
    official = tables.split_attributes(store, "avsd", "test")
    sheet = tables.split_attributes(store, "open", "test")
    assert (official["benchmark"], official["fields"]) == ("avsd", [])
    assert (sheet["benchmark"], sheet["fields"]) == (None, [])
    stored = node_files.read_attributes(store.node("records", "open", "test"))
    assert sheet["source"] == stored["source"]


@pytest.mark.slow
def test_commands_with_nothing_to_write_leave_an_old_store_alone(cli):
    store = unpack_store(1)
    shutil.copytree(store.path, "copy")
    before = snapshot(store.path)
    cli("store", "info", "--store", store.path)
    cli("store", "verify", "--store", store.path)
    cli("store", "export", "out", "--store", store.path)
    cli("store", "merge", store.path, "--store", "merged")
    cli("store", "merge", "copy", "--store", store.path)
    cli("extract", "--annotations", "v1/files", "--store", store.path)
    assert snapshot(store.path) == before


def test_racing_first_writes_raise_the_version_and_lose_nothing():
    path = unpack_store(1).path
    videos = [f"new{number}" for number in range(8)]
    stores = [Store(path) for _ in videos]

    def record_failure(store, video):
        ledger.record_failure(store, video, ["grids"], "why")

    with ThreadPoolExecutor(len(videos)) as pool:
        list(pool.map(record_failure, stores, videos))
    assert node_files.read_attributes(path) == {"vqa_store_version": FORMAT_VERSION}
    assert list(ledger.failures(Store(path))) == ["empty", *videos]
    assert node_files.read_attributes(path / "failures/new0") == {"reasons": {"grids": "why"}}


def test_a_write_never_lowers_a_version_that_a_later_vqa_raised():
    store = unpack_store(1)
    later = {"vqa_store_version": FORMAT_VERSION + 1}
    node_files.write_group(store.path, later)
    with pytest.raises(vqa.VqaError, match="Upgrade vqa"):
        ledger.record_failure(store, "new", ["grids"], "why")
    assert node_files.read_attributes(store.path) == later


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_an_old_store_merges_with_a_new_one_in_either_direction(cli, version):
    old = unpack_store(version)
    Path("arrays").mkdir()
    np.save("arrays/000.npy", np.eye(3))
    vqa.import_features("arrays", "audio", "new")
    cli("store", "merge", old.path, "--store", "new")
    cli("store", "merge", "new", "--store", old.path)

    summaries = []
    for path in ("new", old.path):
        cli("store", "verify", "--store", path)
        summaries.append(json.loads(cli("store", "info", "--json", "--store", path).out))
    new_summary, old_summary = summaries
    for key in ("format_version", "done", "failures", "datasets"):
        assert new_summary[key] == old_summary[key]
    assert list(new_summary["features"]) == ["grids", "objects", "audio", "parses"]
    assert Store("new").recipe("grids") == old.recipe("grids")


def test_merging_keeps_stored_recipes_and_refuses_when_tone_mapping_differs(cli):
    old = unpack_store(1)
    new = make_tone_mapping_store("new", old)
    cli("store", "merge", "new", old.path, "--store", "both")
    assert Store("both").recipe("grids") == old.recipe("grids")

    recipe = new.recipe("grids")
    assert "tone-maps HDR videos" in cli("store", "merge", old.path, "--store", "new", code=1).err
    assert new.videos("grids") == []
    assert new.recipe("grids") == recipe

    grids, provenance = old.read_with_provenance("grids", "000")
    old.write("grids", "phone", grids, {**provenance, "decoder": NOT_TONE_MAPPED})
    refused = cli("store", "merge", old.path, "--store", "new", code=1)
    assert "were not tone-mapped (phone)" in refused.text
