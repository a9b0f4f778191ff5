"""The HTTP routes. Each module adds its own to the app."""
