"""Given lists: items that a caller chose, such as a search result, and that only need an order."""
