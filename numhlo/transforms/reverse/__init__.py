"""Reverse mode: the sweep, and what it keeps of loops and branches."""
