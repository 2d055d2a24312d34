"""`Array`, its views, and its ways to other devices and libraries."""
