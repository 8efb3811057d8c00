"""The run format, verdicts, the store and the REST API. Never imports torch."""
