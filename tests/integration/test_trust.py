"""Damage, stale data and mistakes must be reported, and never yield a silently wrong number."""

import errno
import json
import os
import resource
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import vqa
from tests import faults, helpers
from tests.helpers import flip_a_bit, painted, snapshot, write_csv, write_json, write_sheet
from vqa.common import files
from vqa.extract.networks.loaded import Networks
from vqa.report.published import published
from vqa.stores.features import claims, nodes, tables
from vqa.stores.features.store import Store
from vqa.stores.runs.folders import RunFolder
from vqa.train.loop import TrainingLoop

pytestmark = pytest.mark.usefixtures("no_java")
NO_PARSER = ("--parser", "none")
EXTRACT = ("extract", "--videos", "videos", "--features", "grids", "--grid-frames", 2, *NO_PARSER)


def stop_at_step(monkeypatch, last_step):
    """Make training stop at this step as if by Ctrl-C. Return a context that expects the stop."""
    real_step = TrainingLoop._step

    def step(loop, *arguments):
        if loop.position.step == last_step:
            monkeypatch.setattr(TrainingLoop, "_step", real_step)
            raise KeyboardInterrupt
        real_step(loop, *arguments)

    monkeypatch.setattr(TrainingLoop, "_step", step)
    return pytest.raises(KeyboardInterrupt)


@pytest.fixture
def train(cli, toy, by_colour):
    """Extract toy videos from the folder `videos`, and return a function that trains on them."""
    videos = helpers.toy_videos(10, 3)
    for name, (_, colours) in videos.items():
        painted(f"videos/{name}.mp4", *colours)
    sheet = helpers.write_toy_annotations(Path("files"), videos) / "open.csv"
    cli(*EXTRACT, "--annotations", sheet)
    return lambda run, **settings: toy.train("dsr", run, store="features.zarr", **settings)


@pytest.mark.slow
def test_a_run_knows_which_features_it_read(cli, train, monkeypatch):
    train("runs/before")
    with stop_at_step(monkeypatch, 2):
        train("stopped", checkpoint_minutes=0)
    painted("videos/unrelated.mp4", "red")
    cli(*EXTRACT)
    train("runs/before")
    train("runs/seed1", seed=1)

    painted("videos/003.mp4", "red", "green", "red")
    cli(*EXTRACT)
    for run in ("runs/before", "stopped"):
        with pytest.raises(vqa.VqaError, match=r"the grids of 1 video changed \(003\)"):
            train(run)
    train("runs/seed2", seed=2)
    before, _, after = json.loads(cli("report", "--json").out)
    assert before["seeds"]["runs"] == ["runs/before", "runs/seed1"]
    assert after["seeds"]["runs"] == ["runs/seed2"]
    assert "no seed of runs/before: the grids of 1 video changed (003)" in after["notes"]

    painted("videos/012.mp4", "red", "green", "red")
    cli(*EXTRACT)
    train("runs/seed3", seed=3)
    assert "not paired with runs/before" in cli("report").text
    notes = vqa.predict("runs/before")[0]["notes"]
    assert "since training, the grids of 1 video changed (012)" in notes


@pytest.mark.slow
def test_a_changed_video_that_fails_leaves_no_features_to_train_on(cli, train, monkeypatch):
    def fail(*_):
        raise MemoryError

    painted("videos/003.mp4", "red", "green", "red")
    monkeypatch.setattr(Networks, "__call__", fail)
    assert "Free memory" in cli(*EXTRACT, code=3).text
    with pytest.raises(vqa.VqaError, match=r"1 failed.*003"):
        train("run")


@pytest.mark.slow
def test_the_page_shows_only_frames_of_the_videos_that_were_read(cli, train):
    train("runs/dsr")
    shutil.move("videos", "moved")
    output = cli("report", "--html", "a.html").text
    assert "0 of 3 videos were found; 3 not found. If they moved" in output
    painted("moved/012.mp4", "red", "green", "red")
    output = cli("report", "--html", "a.html", "--videos", "moved").text
    assert "2 of 3 videos were found; 1 not the videos that were extracted" in output


@pytest.mark.slow
def test_damaged_weights_and_checkpoints_are_named(cli, toy, toy_runs, monkeypatch):
    run = shutil.copytree(toy_runs / "dsr", Path("run"))
    flip_a_bit(run / "weights.safetensors")
    assert "weights.safetensors is missing or damaged" in cli("predict", run, code=1).text
    with stop_at_step(monkeypatch, 2):
        toy.train("dsr", "stopped", checkpoint_minutes=0)
    flip_a_bit(Path("stopped/checkpoint.safetensors"))
    output = cli(*toy.command("dsr", "stopped"), code=1).text
    assert "checkpoint.safetensors is missing or damaged" in output


@pytest.mark.parametrize(
    "name",
    ["metrics.jsonl", "examples/test.jsonl", "run.json", "results.json", "predictions/test.json"],
)
def test_a_runs_files_that_are_cut_or_emptied_are_named(cli, toy_runs, name):
    path = shutil.copytree(toy_runs / "dsr", Path("run")) / name
    for damaged_bytes in (path.read_bytes()[:-9], b"{}"):
        path.write_bytes(damaged_bytes)
        assert f"{name} is damaged" in cli("report", "run", "--html", "a.html", code=1).text


@pytest.mark.slow
def test_a_finished_run_that_lost_its_results_only_predicts(cli, toy):
    cli(*toy.command("dsr", "run"))
    before = snapshot("run")
    Path("run/results.json").unlink()
    assert "only predicts" in cli(*toy.command("dsr", "run")).text
    assert snapshot("run") == before


@pytest.mark.slow
def test_splits_of_two_versions_of_a_sheet_are_never_trained_on(cli, toy, own_store, monkeypatch):
    text = (toy.folder / "files/open.csv").read_text()
    real_write_table = tables.write_table
    Path("open.csv").write_text(text.replace("029,train", "029,test"))

    def write_and_stop(*arguments):
        real_write_table(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tables, "write_table", write_and_stop)
        vqa.extract_features(annotations="open.csv", replace=True)
    assert "not of one version" in cli("store", "verify", code=1).text
    with pytest.raises(vqa.VqaError, match="not of one version"):
        toy.train("dsr", "run", store=own_store)
    cli("extract", "--annotations", "open.csv", "--replace")
    cli("store", "verify")


def test_a_folder_that_is_not_ours_is_refused_and_left_alone(cli, toy):
    Path("mine/work").mkdir(parents=True)
    Path("mine/work/claim-form.txt").write_text("keep")
    output = cli("extract", "--annotations", toy.folder / "files", "--store", "mine", code=1).text
    assert "is not a vqa store" in output
    assert snapshot("mine") == {Path("mine/work/claim-form.txt"): b"keep"}


def test_the_sweep_takes_only_what_dead_jobs_of_ours_left(own_store, monkeypatch):
    store = Store(own_store)
    work = own_store / "work"
    dead = work / f"claim-{'a' * 20}"
    staged = work / f"staged-{'b' * 32}"
    for path in (dead, work / "claim-form.txt"):
        path.write_text("another-node 1")
        os.utime(path, (0, 0))
    staged.mkdir()
    with claims.claim(store, "alive"):
        claims.sweep(store)
        assert not dead.exists() and len(list(work.glob("*-*"))) == 3
    monkeypatch.setattr(claims, "STALE_STAGING_SECONDS", -1)
    claims.sweep(store)
    assert [path.name for path in work.glob("*-*")] == ["claim-form.txt"]


@pytest.mark.slow
def test_partial_files_of_dead_writers_are_cleared(cli, own_store):
    script = (
        "import os, pathlib\n"
        "from vqa.common.files import temporary_path_in\n"
        "with temporary_path_in(pathlib.Path()) as scratch:\n"
        "    scratch.touch()\n"
        "    os._exit(0)\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    Path(".mine.partial").touch()
    with files.temporary_path_in(Path()) as alive:
        alive.touch()
        assert len(list(Path().glob(".*.partial"))) == 3
        cli("store", "export", "out.h5")
        assert set(Path().glob(".*.partial")) == {alive, Path(".mine.partial")}


@pytest.mark.slow
def test_an_export_to_a_full_disk_says_so_and_leaves_nothing(toy):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    job = helpers.start(
        "store", "export", "out.h5", "--store", toy.store, preexec_fn=limit_file_size
    )
    assert "free space" in job.communicate(timeout=60)[0]
    assert job.returncode == 1 and not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO])
def test_transient_errors_of_a_shared_disk_are_retried(monkeypatch, code):
    def fail_once(owner, name):
        real_function = getattr(owner, name)
        errors = [OSError(code, "transient")]

        def failing(*arguments):
            if errors:
                raise errors.pop()
            return real_function(*arguments)

        monkeypatch.setattr(owner, name, failing)

    fail_once(nodes, "sync")
    fail_once(Path, "read_bytes")
    fail_once(claims, "_create_claim_file")
    with claims.claim(Store.create(Path("store")), "video") as claimed:
        assert claimed


def test_a_groups_store_stays_writable_whatever_a_members_umask(cli, toy, monkeypatch):
    Path("store").mkdir()
    Path("store").chmod(0o2775)
    original_umask = os.umask(0o022)
    helpers.write_toy_features(Path("store"), helpers.toy_videos(1, 0))
    os.umask(original_umask)
    folders = [path for path in Path("store").rglob("*") if path.is_dir()]
    assert [folder for folder in folders if not folder.stat().st_mode & stat.S_IWGRP] == []

    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(nodes, "sync", refuse)
    annotations = toy.folder / "files/test.json"
    output = cli("extract", "--annotations", annotations, "--store", "store", code=1).text
    assert "chmod -R g+rwX" in output


@pytest.mark.slow
def test_the_benchmark_depends_on_the_files_and_not_on_the_data_sets_name(cli, toy):
    for split in ("train", "val"):
        rows = (
            {"q": "Who?", "qid": f"{split}{n}", "vid_name": f"{split}{n}", "answer_idx": 0}
            | {f"a{i}": "abcde"[i] for i in range(5)}
            for n in range(6)
        )
        Path(f"tvqa_{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tvqa_files = "--annotations=tvqa_train.jsonl", "--annotations=tvqa_val.jsonl"
    for name in ("tvqa", "mine"):
        cli("extract", *tvqa_files, "--dataset", name, *NO_PARSER)
    shutil.copy(toy.folder / "files/open.csv", "avsd.csv")
    cli("extract", "--annotations", "avsd.csv", *NO_PARSER)
    for name in ("tvqa", "mine", "avsd"):
        toy.train("dsr", f"runs/{name}", store="features.zarr", dataset=name, blind=True, epochs=1)
    avsd, mine, tvqa = json.loads(cli("report", "--json").out)
    assert avsd["published"] is None
    assert helpers.predictions("runs/avsd")["030-0"] in helpers.COLOURS
    assert mine["published"] == tvqa["published"] is not None and mine["split"] == tvqa["split"]


def test_agqas_other_files_and_edition_are_named(cli, toy):
    for split in ("Train", "Test"):
        rows = [(n, f"{split}{n}", "Why?", "no", n, f"{split}{n}", "") for n in range(6)]
        path = write_csv(
            Path(f"{split}_frameqa_question-compo.csv"),
            [("", "key", "question", "answer", "vid_id", "gif_name", "description"), *rows],
        )
        cli("extract", "--annotations", path, "--parser", "none")
    toy.train("dsr", "runs/dsr", store="features.zarr", dataset="agqa", blind=True, epochs=1)
    (result,) = json.loads(cli("report", "--json").out)
    assert result["protocol"]["subset"] == "novel_comp"
    assert result["published"] is None  # Six questions only borrow the layout.
    result["source"]["records"] = 669_207
    assert published(result)["figures"]["DSR"]["accuracy"] == 0.4396
    assert "this is AGQA 2.0, and the paper used 1.0" in published(result)["differences"]


def test_changed_and_idle_settings_are_in_the_protocol(cli, toy):
    assert "eval.beam: no effect on dsr" in cli(*toy.command("dsr", "runs/dsr", beam=3)).text
    output = cli("report").text
    assert "preset small (version 2), but model.width=32" in output and "beam=3" not in output


def test_sizes_past_their_limits_are_refused_quickly(cli, toy):
    long = {"dialogs": [{"image_id": "a", "dialog": [{"question": "q", "answer": "a"}] * 2000}]}
    path = write_json(Path("train.json"), long)
    assert "past the limit of 200" in cli("extract", "--annotations", path, code=1).text
    assert "from 1 to 512" in cli(*toy.command("scga", "run", hops=[1] * 7 + [10**9]), code=1).text


def test_the_gold_answers_are_never_scored_as_predictions(cli):
    gold = (
        "--references",
        write_sheet("test.csv", "id,video,question,answer\n1,a,Who?,man\n2,b,Who?,woman"),
        "--json",
    )
    for other, remedy in (("response", "could each be"), ("llava", "may be the gold answer")):
        write_sheet("p.csv", f"id,answer,{other}\n1,man,banana\n2,woman,banana")
        output = cli("score", "p.csv", *gold, code=1).text
        assert remedy in output and "--column prediction=NAME" in output
        scored = cli("score", "p.csv", *gold, "--column", f"prediction={other}")
        assert json.loads(scored.out)["metrics"] == {"accuracy": 0}
    write_sheet("p.csv", "id,answer,prediction\n1,man,man\n2,woman,banana")
    assert "read from `prediction`, not from answer" in cli("score", "p.csv", *gold).err


def test_empty_predictions_are_counted(cli):
    helpers.write_sheet("test.csv", "id,video,question,answer\n1,a,Who?,he\n2,a,Who?,she")
    helpers.write_sheet("p.csv", "id,prediction\n1,he\n2,")
    command = "score", "p.csv", "--references", "test.csv"
    assert json.loads(cli(*command, "--json").out)["metrics"]["unparsed"] == 0.5
    assert "1 of its predictions are empty" in cli(*command, "--match", "exact").text


def test_dialogues_with_only_their_last_turn_are_matched_by_video(cli):
    def dialogs(*videos_and_answers, earlier=()):
        return {
            "dialogs": [
                {"image_id": video, "dialog": [*earlier, {"question": "q", "answer": answer}]}
                for video, answer in videos_and_answers
            ]
        }

    hello = [{"question": "hello", "answer": "hi"}]
    write_json(Path("p.json"), dialogs(("b", "no"), ("a", "no")))
    write_json(Path("test.json"), dialogs(("a", "yes"), ("b", "no"), earlier=hello))
    command = "score", "p.json", "--references", "test.json", "--json"
    assert json.loads(cli(*command).out)["metrics"]["exact_match"] == 0.5
    write_json(Path("test.json"), dialogs(("a", "yes"), ("a", "no"), ("b", "no"), earlier=hello))
    assert "Give the earlier turns too" in cli(*command, code=1).text


def test_a_library_call_leaves_its_process_as_it_was(toy, by_colour):
    painted("videos/a.mp4", "red")
    before = dict(os.environ), vars(sys.modules["__main__"]).get("__file__")
    vqa.extract_features("videos", features="grids", grid_frames=1)
    assert RunFolder(toy.train("dsr", "run", epochs=1)).finished
    assert (dict(os.environ), vars(sys.modules["__main__"]).get("__file__")) == before


@pytest.mark.slow
def test_a_few_seeded_kills_and_flipped_bits():
    trials = faults.Trials(seed=0)
    for name in ("import", "export", "train", "predict"):  # test_extract.py kills extraction.
        assert set(trials.kills(name, 2)) == {"same"}
    assert set(map(trials.flip, ["store", "run"] * 3)) <= {"same", "named"}
