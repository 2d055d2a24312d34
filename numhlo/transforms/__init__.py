"""Graph to graph: derivatives and batching. Importing these modules fills the tables of rules."""

from numhlo.transforms.rules import convolution, foreign, linalg, pooling, sharding, tangents, transposes  # noqa: F401
