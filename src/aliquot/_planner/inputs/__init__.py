"""Reads a plan's fleet and workload. Each reader adds what it had to assume to a list of notes."""
