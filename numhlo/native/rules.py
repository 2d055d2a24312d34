"""Imports the modules that enter the emitter's rules."""

from numhlo.native import calls, combining, control, moving

__all__ = ["calls", "combining", "control", "moving"]
