"""The tabs of the overview."""
