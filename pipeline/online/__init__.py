"""What happens to lists once they are served: their log, their results, and experiments."""
