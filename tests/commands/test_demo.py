import pytest

from vqa.commands import demo_dataset, demo_stages


@pytest.mark.slow
def test_the_demo_trains_both_models_and_shows_no_published_figure(
    cli, in_process, no_java, monkeypatch
):
    monkeypatch.setattr(demo_dataset, "VIDEOS_PER_SPLIT", {"train": 5, "test": 2})
    for settings in demo_stages.SETTINGS.values():
        monkeypatch.setitem(settings, "epochs", 2)
    output = cli("demo").text
    assert "DSR on balls, test: 20 questions" in output and "test: 8 dialogues" in output
    assert "swapped" in output and "Published" not in output
    assert cli("demo").text.count("already finished") == 2


def test_the_demo_refuses_a_folder_that_holds_other_files(cli, tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "holds other files" in cli("demo", "--folder", tmp_path, code=1).text
