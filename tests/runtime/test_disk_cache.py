"""The folder of entries, on its own."""

import errno
import hashlib
import os
import shutil
import threading
from pathlib import Path

import pytest

from numhlo.runtime import disk_cache


def key(name):
    return hashlib.sha256(str(name).encode()).digest()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMHLO_CACHE", str(tmp_path / "new" / "cache"))
    return disk_cache.folder()


def test_round_trip_in_a_private_folder(folder):
    assert disk_cache.read(key(1)) is None
    assert not folder.exists()
    disk_cache.write(key(1), b"one")
    assert (disk_cache.read(key(1)), disk_cache.read(key(2))) == (b"one", None)
    assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))


def test_where_it_is(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMHLO_CACHE", "off")
    disk_cache.write(key(1), b"one")
    assert (disk_cache.folder(), disk_cache.read(key(1)), disk_cache.clear()) == (None, None, 0)
    monkeypatch.delenv("NUMHLO_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert disk_cache.folder() == tmp_path / "numhlo"
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert disk_cache.folder().is_relative_to(Path.home())


def test_opens_an_entry_of_format_1(folder):
    assert disk_cache.is_writable()
    entry = folder / f"{key('sample').hex()}.numhlo"
    shutil.copyfile(Path(__file__).with_name("cache_entry_v1.bin"), entry)
    entry.chmod(0o600)
    assert disk_cache.read(key("sample")) == b"contents"


def test_any_damage_is_a_miss(folder):
    disk_cache.write(key(1), b"some contents")
    (entry,) = folder.glob("*.numhlo")
    whole = entry.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in [*flipped, *(whole[:i] for i in range(len(whole))), whole + b"\0"]:
        entry.write_bytes(damaged)
        assert disk_cache.read(key(1)) is None
    entry.write_bytes(whole)
    entry.rename(folder / f"{key(2).hex()}.numhlo")
    assert disk_cache.read(key(2)) is None


def test_an_entry_beyond_the_limit_is_not_read(folder):
    disk_cache.write(key(1), b"one")
    os.truncate(next(folder.glob("*.numhlo")), 1 << 40)  # sparse
    assert disk_cache.read(key(1)) is None
    disk_cache.write(key(1), b"one")
    assert disk_cache.read(key(1)) == b"one"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(__file__)])
def test_an_entry_that_is_no_file_is_a_miss(folder, make):
    assert disk_cache.is_writable()
    make(folder / f"{key(1).hex()}.numhlo")
    assert disk_cache.read(key(1)) is None
    disk_cache.write(key(1), b"one")
    assert not list(folder.glob("*.partial"))


@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1703])
def test_refuses_a_folder_that_others_can_write(folder, mode):
    disk_cache.write(key(1), b"one")
    folder.chmod(mode)
    with pytest.warns(RuntimeWarning, match="another user can write") as caught:
        assert disk_cache.read(key(1)) is None
        disk_cache.write(key(2), b"two")
    assert len(caught) == 1
    assert disk_cache.summary()[1] == 1
    assert "another user" in disk_cache.summary().problem


def test_refuses_what_another_user_owns_or_can_write(folder, monkeypatch):
    disk_cache.write(key(1), b"one")
    next(folder.glob("*.numhlo")).chmod(0o666)
    assert disk_cache.read(key(1)) is None
    disk_cache.write(key(1), b"one")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(RuntimeWarning, match="another user"):
        assert disk_cache.read(key(1)) is None


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("step", ["open", "replace", "mkdir"])
def test_a_full_or_read_only_disk_is_silent(folder, monkeypatch, code, step):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, step, fail)
        disk_cache.write(key(1), b"one")
    assert not list(folder.glob("*"))


def test_the_least_recently_used_go(folder, monkeypatch):
    monkeypatch.setenv("NUMHLO_CACHE_MB", "0.25")
    for number in range(100):
        disk_cache.write(key(number), bytes(10_000))
        os.utime(folder / f"{key(number).hex()}.numhlo", (number, number))
        assert disk_cache.read(key(0))
        assert disk_cache.summary().bytes <= 2**18
    assert disk_cache.read(key(99))
    assert not disk_cache.read(key(1))
    assert disk_cache.summary().entries > 10
    disk_cache.write(key("large"), bytes(2**18))
    assert disk_cache.read(key(99))


def test_only_its_own_files_are_removed(folder, monkeypatch):
    monkeypatch.setenv("NUMHLO_CACHE_MB", "0.05")
    assert disk_cache.is_writable()
    abandoned, notes = folder / f"{key(0).hex()}.ab.partial", folder / "notes.numhlo"
    for path in (abandoned, notes):
        path.write_text("old")
        os.utime(path, (0, 0))
    for number in range(30):
        disk_cache.write(key(number), b"x")
    assert not abandoned.exists()
    assert disk_cache.summary().entries == disk_cache.clear() > 0
    assert list(folder.iterdir()) == [notes]


def test_a_bad_size_is_reported(monkeypatch):
    monkeypatch.setenv("NUMHLO_CACHE_MB", "plenty")
    with pytest.warns(RuntimeWarning, match="NUMHLO_CACHE_MB"):
        assert disk_cache.limit() == 2**30


def test_readers_never_see_half_an_entry(monkeypatch):
    monkeypatch.setenv("NUMHLO_CACHE_MB", "0.5")
    seen = set()

    def work(worker):
        for number in range(60):
            disk_cache.write(key(number % 20), bytes([worker]) * 50_000)
            seen.add(disk_cache.read(key(number % 7)))
            if number % 25 == worker:
                disk_cache.clear()

    threads = [threading.Thread(target=work, args=(worker,)) for worker in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert {None} < seen <= {None, *(bytes([worker]) * 50_000 for worker in range(4))}
