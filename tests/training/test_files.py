import os

import pytest

import hybridize as hz
from hybridize._files import atomic_write


def test_the_file_appears_only_when_whole(tmp_path):
    with atomic_write(tmp_path / "a.txt") as temporary:
        temporary.write_text("new")
        assert temporary.suffix == ".txt" and not (tmp_path / "a.txt").exists()
    assert os.listdir(tmp_path) == ["a.txt"]
    assert (tmp_path / "a.txt").read_text() == "new"


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_failure_keeps_the_old_file_and_leaves_no_other(tmp_path, error):
    (tmp_path / "a").write_text("old")
    with pytest.raises(error), atomic_write(tmp_path / "a") as temporary:
        temporary.write_text("half")
        raise error
    assert os.listdir(tmp_path) == ["a"]
    assert (tmp_path / "a").read_text() == "old"


def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "a").touch(0o640)
    (tmp_path / "link").symlink_to("a")
    with atomic_write(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "a").read_text() == "new"
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("name", "message"), [("no/a", "create the folder"), (".", "a folder")])
def test_bad_paths(tmp_path, name, message):
    with pytest.raises(hz.HybridizeError, match=message), atomic_write(tmp_path / name):
        pass
