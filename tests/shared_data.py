"""Finds the real images that tests use. They are for research only, so they are not in this repository."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("MEDALIKE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()


def require_data():
    if DATA.is_dir():
        return DATA
    reason = "the real test images are missing: set MEDALIKE_TEST_DATA"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
