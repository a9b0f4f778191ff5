"""The two papers' experiments. A study lists the cells that it needs, and reads its findings off them."""
