import matplotlib
import pytest
from hypothesis import settings
from support import sample_frame

from linmod import datasets

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def wages():
    return datasets.load("wages")


@pytest.fixture
def frame():
    return sample_frame()
