"""Rewrites that suit a graph to XLA's CPU back end."""
