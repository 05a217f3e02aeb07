"""What `halograph.Run` reads from a run's folder."""

import numpy as np
import pytest
from support.logs import made_up

import halograph


@pytest.mark.filterwarnings("error")
def test_predictions_keep_every_bit_of_their_numbers(tmp_path):
    random = np.random.default_rng(0)
    values = random.normal(size=2000) * 10.0 ** random.integers(-300, 300, size=2000)
    rows = "".join(f"00{n},test,,{value!r}\n" for n, value in enumerate(values.tolist()))
    (tmp_path / "predictions.csv").write_text(f"id,split,label,prediction\n{rows}")
    made_up(task="regression").write(tmp_path / "result.json")
    table = halograph.Run(tmp_path).predictions()
    np.testing.assert_array_equal(table["prediction"], values)
    assert table["id"][7] == "007" and table["label"].isna().all()
