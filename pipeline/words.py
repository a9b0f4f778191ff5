"""Small pieces of English."""


def counted(count: float, noun: str) -> str:
    """As in "1 day" and "1,200 days"."""
    return f"{count:,.15g} {noun}{'s' * (count != 1)}"
