"""The temporec command."""
