"""Helpers shared by the tests and by the long-running commands under benchmarks/."""
