import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_fit_pde():
    pytest.importorskip("scipy")
    assert runpy.run_path(str(EXAMPLES / "fit_pde.py"))["main"]() == pytest.approx([1.5, 0.3], rel=0.01)


def test_per_example_gradients():
    model = runpy.run_path(str(EXAMPLES / "per_example_gradients.py"))["main"]()
    assert [*model.slopes, *model.offset] == pytest.approx([2, -1, 0.5, 3], abs=0.05)
