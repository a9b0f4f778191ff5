"""Plugins of the API server that `temporec up` starts."""
