import warnings

import pytest


@pytest.fixture(autouse=True)
def _quiet_torchscript():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(deprecated|not supported in Python)")
        yield
