"""Textual widgets that take values and post messages: no files, sockets or decisions."""
