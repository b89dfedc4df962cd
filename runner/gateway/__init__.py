"""The way from an agent to its model: it holds the real key, and counts each call's tokens at the wire."""
