"""Graph to StableHLO. Importing this package loads XLA."""

from numhlo.lowering import control, effects, elementwise, foreign, fourier, linalg, marks, structure, threefry, windows  # noqa: F401
from numhlo.lowering.module import RULES, Target, lower, module_text

__all__ = ["RULES", "Target", "lower", "module_text"]
