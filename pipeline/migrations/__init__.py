"""Brings what earlier releases stored into the current formats. No other code knows of earlier ones."""
