import errno
import math

import pytest

from advbias.notebook import files
from advbias.notebook.files import atomic, locked, read_json, write_json


def test_a_reader_sees_the_old_file_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "new" / "file.json"
    write_json(path, {"γ": [1, None]})
    with atomic(path) as scratch:
        scratch.write_text("2")
        assert scratch.suffix == ".json" and read_json(path) == {"γ": [1, None]}
    assert read_json(path) == 2 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("stop", [OSError, KeyboardInterrupt])
def test_an_error_leaves_the_old_file_and_no_scratch(tmp_path, stop):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(stop), atomic(path) as scratch:
        scratch.write_text("half")
        raise stop
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_what_json_cannot_hold_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="JSON"):
        write_json(tmp_path / "file.json", [math.nan])
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_reported_with_the_files_name(tmp_path):
    with pytest.raises(OSError, match=r"No space left on device: .*file\.txt'$"), atomic(tmp_path / "file.txt"):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_lock_still_excludes_and_is_not_awaited_for_ever(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "No locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    monkeypatch.setattr(files, "_MARKER_SECONDS", 0)
    path = tmp_path / "locks" / "a.lock"
    with locked(path), pytest.raises(TimeoutError, match=r"a\.lock\.held .* without flock; delete it"), locked(path):
        pass
    with locked(path):
        assert path.with_name("a.lock.held").exists()
