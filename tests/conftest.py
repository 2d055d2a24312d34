import os
import tempfile
from contextlib import nullcontext

import pytest


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take long")
    parser.addoption("--elastic", action="store_true", help="pad every argument, as for sizes that change")
    parser.addoption("--engine", choices=["xla", "native"], help="the back end for every program that it can run")
    parser.addoption(
        "--device",
        help='the default device: "cpu", "gpu", "gpu:1", the path of a PJRT plugin, "mesh" for 4 CPU devices, '
        'or "stand-in" for an asynchronous CPU that is treated as a GPU',
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --slow")
    config.addinivalue_line("markers", "earnings: lets the clock decide that a size has earned its own program")
    config.addinivalue_line("markers", "engine(name): is about 'xla', 'native', or the choice of 'either'")
    cache = tempfile.TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    os.environ["NUMHLO_CACHE"] = cache.name


def pytest_sessionstart(session):
    if name := session.config.getoption("--device"):
        from chosen_device import choose

        choose(name)


def pytest_collection_modifyitems(config, items):
    """Slow tests are left out, and not skipped, so that a skip means something."""
    if not config.getoption("--slow"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def engine(request):
    mark = request.node.get_closest_marker("engine")
    chosen = mark.args[0] if mark else request.config.getoption("--engine")
    if mark and chosen == "native" and request.config.getoption("--device") not in (None, "cpu"):
        pytest.skip("kernels run only on the CPU")
    from stretching import stretching

    with (
        pytest.MonkeyPatch.context() as patch,
        stretching() if request.config.getoption("--elastic") else nullcontext(),
    ):
        if chosen:
            patch.setenv("NUMHLO_DISABLE_PASSES", {"xla": "native", "native": "xla", "either": ""}[chosen])
        yield


@pytest.fixture(autouse=True)
def untimed(request, monkeypatch):
    """The choices that the clock would make are fixed, so that a busy machine compiles what an idle one does."""
    from numhlo.api.sizing import Earnings, Sizing

    monkeypatch.setattr(Sizing, "is_short", lambda self: True)
    if not request.node.get_closest_marker("earnings"):
        monkeypatch.setattr(Earnings, "add", lambda self, began, *sizes: None)
