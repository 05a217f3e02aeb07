import pytest
from support.edge_tables import reader


@pytest.fixture
def read(tmp_path):
    return reader(tmp_path)
