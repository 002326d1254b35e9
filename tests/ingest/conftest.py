from contextlib import contextmanager

import pytest

from service.ingest.formats.csv import chunker
from tests.ingest.uploads import Uploader


@pytest.fixture
def upload(tmp_path):
    return Uploader(tmp_path)


@pytest.fixture
def as_large():
    """Within this block a few hundred bytes of text are a large file, and are read in chunks."""

    @contextmanager
    def block(chunk_bytes):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(chunker, "MIN_CHUNK_BYTES", chunk_bytes)
            patch.setattr(chunker, "MAX_CHUNK_BYTES", chunk_bytes)
            yield

    return block
