"""Graph to graph: derivatives and batching."""

from numhlo.transforms import batch_rules, linalg, tangents, transposes  # noqa: F401  (they fill the tables of rules)
