import matplotlib
import pytest
from hypothesis import settings
from support import sample_frame

import linmod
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


@pytest.fixture(params=["csv", "parquet", "dask", "polars", "blocks"])
def as_source(request, tmp_path, monkeypatch):
    """A function that gives a frame's rows in another container, in several blocks where it has them."""

    def convert(frame):
        if request.param == "dask":
            return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=5)
        if request.param == "polars":
            return pytest.importorskip("polars").from_pandas(frame)
        if request.param == "blocks":
            monkeypatch.setattr("linmod.design.design.BLOCK_HEIGHT", 9)
            monkeypatch.setattr("linmod.design.design._SHORTEST_BLOCK", 9)
            return frame
        path = tmp_path / f"rows.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return linmod.scan(path, batch_rows=23)

    return convert
