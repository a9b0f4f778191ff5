"""Brings what earlier releases stored into the current formats."""
