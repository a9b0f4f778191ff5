"""Defines the units of time. All times are microseconds since 1970, in UTC."""

SECOND = 1_000_000
DAY = 86_400 * SECOND
