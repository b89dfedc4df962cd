"""Judging the work found in a sandbox: its changes, and its grade on an independent copy."""
