"""Doing the work: the scheduler, attempt processes, sandboxes, agents and grading."""
