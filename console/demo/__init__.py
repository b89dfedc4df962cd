"""A small, real campaign that needs no key, no Docker and no bubblewrap."""
