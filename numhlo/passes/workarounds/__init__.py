"""Stages that make XLA compute what NumPy does. They cannot be switched off."""
