"""Imports the modules that enter the emitter's rules."""

from numhlo.native import arena, calls, combining, control, moving

__all__ = ["arena", "calls", "combining", "control", "moving"]
