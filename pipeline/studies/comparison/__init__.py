"""The systems that the papers compare with, and the usual peers for lists."""
