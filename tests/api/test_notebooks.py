"""Cells in a real Jupyter kernel."""

import os
from pathlib import Path

import pytest

import numhlo

manager = pytest.importorskip("jupyter_client.manager")


@pytest.fixture(scope="module")
def run():
    root = Path(numhlo.__file__).parents[1]
    kernel, client = manager.start_new_kernel(kernel_name="python3", env={**os.environ, "PYTHONPATH": str(root)})

    def run(cell):
        shown = []
        reply = client.execute_interactive(cell, timeout=120, output_hook=lambda x: shown.append(x["content"]))
        assert reply["content"]["status"] == "ok", reply["content"]["evalue"]
        return "".join(x["data"]["text/plain"] for x in shown if "data" in x)

    run("import numhlo, numpy as np")
    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_a_function_that_was_defined_under_time(run):
    for factor in (2, 3):
        run(f"%%time\n\n@numhlo.compile(strict=True)\ndef scale(x):\n    return float({factor} * x.sum())\n")
        assert run("scale(np.ones(3))") == str(3.0 * factor)


def test_a_lambda_under_time(run):
    assert run("%time numhlo.compile(lambda x:  len(x) + 1, strict=True)(np.ones(3))") == "4"


def test_an_explanation_shows_as_text(run):
    shown = run("numhlo.compile(lambda x: x + 1).explain(np.ones(3))")
    assert shown.startswith("`<lambda>` compiles to one program")
    assert "\nIt runs in" in shown
