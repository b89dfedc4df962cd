"""The Textual console. It reads files and sends commands, and never hosts work."""
