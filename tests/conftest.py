import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public tables, which the project does not ship."""
    folder = os.environ.get("GRADFIT_TEST_DATA")
    if not folder:
        pytest.skip("GRADFIT_TEST_DATA does not name the folder of public tables")
    return Path(folder)
