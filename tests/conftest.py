import pytest
from hypothesis import settings

from shared_data import require_data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    return require_data()
