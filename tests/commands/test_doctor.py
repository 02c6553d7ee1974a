from pathlib import Path

from vqa.workflows.doctor import checks, storage
from vqa.workflows.doctor.finding import Finding


def test_a_check_that_raises_keeps_its_findings_and_adds_a_fault():
    def broken_check():
        yield Finding("disk", "ok", "It exists.")
        raise OSError("It is on fire.")

    assert checks._run_check("disk", broken_check, "Replace it.") == [
        Finding("disk", "ok", "It exists."),
        Finding("disk", "fault", "It is on fire.", "Replace it."),
    ]


def test_a_full_disk_is_a_fault_and_the_check_leaves_no_files(monkeypatch):
    monkeypatch.setattr(storage, "MIN_FREE_BYTES", float("inf"))
    (finding,) = storage.check_store(Path("new/features.zarr"))
    assert finding.state == "fault" and "Free some space" in finding.remedy
    assert list(Path().iterdir()) == []
