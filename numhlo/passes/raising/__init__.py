"""Turns loops into array operations."""

from numhlo.passes.stages import Stage

STAGES: list[Stage] = []
