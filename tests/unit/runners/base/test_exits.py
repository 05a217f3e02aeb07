import pytest
import torch

from runners.base.errors import UserError
from runners.base.exits import advising_on_memory, reporting_errors


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_running_out_of_memory_is_a_message(allocate, capsys):
    with pytest.raises(SystemExit), reporting_errors():
        allocate(2**58)
    assert "".join(capsys.readouterr()).endswith("Free some, or use a machine that has more.\n")


def test_the_innermost_phase_gives_the_advice():
    with (
        pytest.raises(UserError, match=r"^Out of memory while sorting\. Sort less\.$"),
        advising_on_memory("training", "Train less."),
        advising_on_memory("sorting", "Sort less."),
    ):
        torch.empty(2**58)


def test_other_errors_get_no_advice_on_memory():
    with pytest.raises(RuntimeError, match="a bug"), advising_on_memory("training", "Train less."):
        raise RuntimeError("a bug")
