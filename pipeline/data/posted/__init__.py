"""The events that were posted to a server: their store, and reading them as a run's source."""
