"""A model that follows a script, for tests and dry runs. It shares no wire code with the gateway, which it checks."""
