"""The console: pages for those who have no terminal."""
