"""The systems that the papers compare with, and EASE."""
