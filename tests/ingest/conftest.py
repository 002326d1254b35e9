from contextlib import contextmanager

import pytest

from service.ingest.formats import splitting
from tests.ingest.uploads import Uploader


@pytest.fixture
def upload(tmp_path):
    return Uploader(tmp_path)


@pytest.fixture
def as_large():
    """Within this block a few hundred bytes of text are a large file, and are read in pieces."""

    @contextmanager
    def block(piece_bytes):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(splitting, "SMALLEST_PIECE", piece_bytes)
            patch.setattr(splitting, "LARGEST_PIECE", piece_bytes)
            yield

    return block
