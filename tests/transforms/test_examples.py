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


@pytest.mark.parametrize(("name", "tolerance"), [("fit_ode", 0.02), ("fit_field", 0.05), ("hierarchical_hmc", 0.2)])
def test_a_scipy_model_recovers_its_parameters(name, tolerance):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert example["main"]() == pytest.approx(example["TRUTH"], rel=tolerance)
