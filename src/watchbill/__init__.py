"""Watchbill: a supervisor console for long evaluation campaigns of coding agents.

The stable interface is the commands, their JSON and the stored files. These modules are internal.
"""

__version__ = "0.1.0"
