"""Every Python block of the README and the manual runs as a script, and the manual leaves nothing out."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import numhlo
from numhlo import thresholds
from numhlo.runtime import disk_cache

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))


def scripts_of(page):
    text = page.read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    return ["\n".join(blocks)] if "<!-- one script -->" in text else blocks


SCRIPTS = {
    f"{page.name}-{number}": script
    for page in (ROOT / "README.md", *PAGES)
    for number, script in enumerate(scripts_of(page), 1)
}


@pytest.mark.filterwarnings("default::numhlo.FallbackWarning")
@pytest.mark.parametrize("name", SCRIPTS)
def test_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text(SCRIPTS[name], "utf-8")
    runpy.run_path(str(script), run_name="__main__")


def public_names(module=numhlo):
    """Dotted names, those of modules too. The array API has the standard's names, and a page of its own."""
    yield module.__name__
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    for name in dir(module) if module is numhlo else getattr(module, "__all__", defined):
        if name == "array_api" or name.startswith("_"):
            continue
        value = getattr(module, name)
        yield from public_names(value) if inspect.ismodule(value) else [f"{module.__name__}.{name}"]


def test_the_reference_lists_every_public_module():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text("utf-8"), re.M)
    assert {name for name in public_names() if name in sys.modules and name not in listed} == set()


def test_the_manual_builds_and_has_every_public_name(tmp_path):
    pytest.importorskip("mkdocstrings")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    assert set(public_names()) <= set(re.findall(r' id="([\w.]+)"', (tmp_path / "api.html").read_text("utf-8")))


def test_the_stated_limits_are_the_real_ones():
    stated = re.findall(r"\| ([\d,]+)( GiB)? \|$", (ROOT / "docs" / "limits.md").read_text("utf-8"), re.M)
    assert [int(number.replace(",", "")) << 30 * bool(unit) for number, unit in stated] == [
        *(
            thresholds.UNROLLED_TRIPS,
            thresholds.UNROLLED_NODES,
            thresholds.SMALL_TRACE_WORK,
            thresholds.CALL_DEPTH,
            thresholds.LOOP_DEPTH,
            thresholds.TRACED_CALLS,
        ),
        *(thresholds.CONTAINER_ITEMS, thresholds.ITEMS_READ, thresholds.KINDS, thresholds.LIST_BYTES),
        *(thresholds.BRANCH_DEPTH, thresholds.UNROLLED_WRITES, thresholds.SCATTERED_ITEMS, thresholds.PROGRAMS_KEPT),
        *(thresholds.EAGER_PROGRAMS_KEPT, thresholds.POOL_BYTES, disk_cache.DEFAULT_MEGABYTES << 20),
    ]
