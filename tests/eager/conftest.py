import pytest
from fuzz.eager import eager_policy


@pytest.fixture
def native(fresh_defaults):
    with eager_policy("native"):
        yield
