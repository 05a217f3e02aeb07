"""Reading `predictions.csv` into pandas."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

if TYPE_CHECKING:
    from pandas import DataFrame


def read_predictions(table: Path | str, has_classes: bool) -> "DataFrame":
    """`table` is the file, or its text. Ids and classes stay text, and unknown targets are NaN."""
    import pandas as pd

    def opened() -> Path | io.StringIO:
        return io.StringIO(table) if isinstance(table, str) else table

    texts = ["id", "split", "source", "target"]
    numbers = []
    if has_classes:
        texts += ["label", "prediction"]
    else:
        numbers = [name for name in pd.read_csv(opened(), nrows=0) if name.startswith("label")]
    # From 3.1 on, pandas reads every number exactly, and warns about this argument.
    is_exact = Version(pd.__version__).release >= (3, 1)
    return pd.read_csv(
        opened(),
        dtype=dict.fromkeys(texts, str),
        keep_default_na=False,
        na_values={name: [""] for name in numbers},
        **({} if is_exact else {"float_precision": "round_trip"}),
    )
