"""Where agents and graders run. Every kind passes the same contract test."""
