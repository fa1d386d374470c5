"""Chooses among the places where a task fits, on a fleet of any size."""
