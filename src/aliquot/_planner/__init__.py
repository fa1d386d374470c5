"""Replays a workload on a fleet through the live scheduler, and measures the outcome."""
