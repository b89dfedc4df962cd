"""Drivers that start an agent in a sandbox and say how it ended."""
