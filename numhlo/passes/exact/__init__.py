"""The stages that make XLA compute what NumPy does, where its own operations would give something else."""
