"""A small shop as a folder of tables: customers, products, dated orders, and dated reviews."""

import numpy as np
import pandas as pd

SHOP = """
[nodes.customer]
file = "customers.csv"
references = { region = "region" }

[nodes.order]
file = "orders.csv"
label_column = "returned"
time_column = "day"
references = { customer_id = "customer", product_id = "product" }

[nodes.product]
file = "products.csv"

[nodes.region]

[edges.reviews]
file = "reviews.csv"
source = "customer"
target = "product"
feature_columns = ["stars", "channel"]
time_column = "day"
"""


def shop_tables(seed=0, num_orders=100):
    """Order `n` is of day `n`, and so is review `n`. Customers and products share their ids."""
    random = np.random.default_rng(seed)
    days = pd.date_range("2024-01-01", periods=num_orders).strftime("%Y-%m-%d")

    def ends():
        return {
            "product_id": random.integers(8, size=num_orders),
            "customer_id": random.integers(15, size=num_orders),
        }

    return {
        "customers": pd.DataFrame(
            {
                "customer_id": random.permutation(15),
                "age": random.integers(18, 80, 15),
                "region": np.resize(["north", "south", "west"], 15),
            }
        ),
        "products": pd.DataFrame(
            {"id": random.permutation(8), "category": np.resize(["toy", "book"], 8)}
        ),
        "orders": pd.DataFrame(
            {
                "order_id": [f"o{n}" for n in range(num_orders)],
                **ends(),
                "amount": random.random(num_orders).round(2),
                "day": days,
                "returned": random.choice(["yes", "no"], num_orders),
            }
        ),
        "reviews": pd.DataFrame(
            {
                **ends(),
                "stars": random.integers(1, 6, num_orders),
                "channel": random.choice(["web", "app"], num_orders),
                "day": days,
            }
        ),
    }


def write_shop(folder, tables=None, description=SHOP):
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (tables or shop_tables()).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    if description is not None:
        (folder / "graph.toml").write_text(description)
    return folder
