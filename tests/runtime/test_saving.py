"""What exports and checkpoints do to the path that they are saved to."""

import os

import numpy as np
import pytest

import numhlo
from numhlo import nn


@pytest.fixture(params=["export", "checkpoint"])
def save(request):
    if request.param == "export":
        return lambda path: numhlo.export(np.sin, path, np.ones(2))
    return lambda path: nn.save_checkpoint(path, [np.ones(2)])


def test_a_private_file_with_a_long_name_stays_private_and_linked(tmp_path, save):
    path, link = tmp_path / ("x" * 250), tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    save(link)
    assert link.is_symlink() and path.stat().st_size and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_file_is_replaced(tmp_path, save, make):
    make(path := tmp_path / "other")
    with pytest.raises(OSError, match="Cannot save"):
        save(path)
    assert os.listdir(tmp_path) == ["other"] and not path.is_file()
