"""The plug-ins that docs/features.md shows, and a shop whose users keep to their own level of prices."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

PAGE = (Path(__file__).parents[1] / "docs/features.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
EXAMPLES = "\n\n".join(BLOCKS)


def priced_shop(users=300, items=600, each=12):
    """Return the orders and the products. Items differ only in price."""
    rng = np.random.default_rng(0)
    log_price, level = rng.uniform(1, 6, items), rng.uniform(1, 6, users)
    liking = -(((log_price - level[:, None]) / 0.3) ** 2) + rng.gumbel(size=(users, items))
    orders = pd.DataFrame(
        {
            "user": np.repeat([f"u{user}" for user in range(users)], each),
            "item": [f"i{item}" for item in np.argsort(-liking)[:, :each].ravel()],
            "timestamp": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.permutation(users * each), "h"),
        }
    )
    products = pd.DataFrame(
        {"item": [f"i{item}" for item in range(items)], "price": np.exp(log_price).round(2)}
    )
    return orders, products.assign(discount=np.arange(items) % 7)
