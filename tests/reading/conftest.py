import pytest

from tests.reading.uploads import Uploader


@pytest.fixture
def upload(tmp_path):
    return Uploader(tmp_path)
