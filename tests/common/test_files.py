"""Folder locks and atomic writes."""

import errno
import fcntl
import os

import pytest

from vqa.common.errors import VqaError
from vqa.common.files import atomic_write, lock_folder


def test_a_second_writer_is_refused_until_the_first_has_finished(tmp_path):
    with lock_folder(tmp_path, "busy"):  # noqa: SIM117
        with pytest.raises(VqaError, match="busy"), lock_folder(tmp_path, "busy"):
            pass
    with lock_folder(tmp_path, "busy"):
        pass
    assert os.listdir(tmp_path) == [".lock"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_job_goes_on_where_the_file_system_has_no_locks(tmp_path, monkeypatch, code):
    def unsupported_flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported_flock)
    for _ in range(2):
        with lock_folder(tmp_path, "busy"):
            pass
        assert os.listdir(tmp_path) == [".lock"]


def test_the_lock_file_is_writable_by_the_group_if_the_umask_allows(tmp_path):
    previous_umask = os.umask(0o002)
    try:
        with lock_folder(tmp_path, "busy"):
            pass
    finally:
        os.umask(previous_umask)
    assert (tmp_path / ".lock").stat().st_mode & 0o777 == 0o664


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "results.json"
    path.write_text("old")
    with pytest.raises(KeyError), atomic_write(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyError
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["results.json"]
