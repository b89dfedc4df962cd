"""The attempt process: it carries one attempt from sandbox to grade, and outlives the runner."""
