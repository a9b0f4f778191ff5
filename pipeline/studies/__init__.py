"""The two papers' experiments.

A study lists the cells that it needs, and draws findings from their results.
"""
