import os
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take long")
    parser.addoption(
        "--device",
        help='the default device: "cpu", "gpu", "gpu:1", the path of a PJRT plugin, "mesh" for 4 CPU devices, '
        'or "stand-in" for an asynchronous CPU that is treated as a GPU',
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --slow")
    cache = tempfile.TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    os.environ["NUMHLO_CACHE"] = cache.name


def pytest_sessionstart(session):
    if name := session.config.getoption("--device"):
        from chosen_device import choose

        choose(name)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")
