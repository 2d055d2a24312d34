"""Rewrite rules, by the primitives that they replace."""
