"""Catalogues as shop platforms export them: their column names, their stock and their variants."""
