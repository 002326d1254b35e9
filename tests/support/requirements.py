import os

import pytest


def require(found, reason):
    """Skip a test whose program or data is missing, except where everything must run."""
    if not found:
        (pytest.fail if os.environ.get("GRADFIT_TEST_STRICT") else pytest.skip)(reason)
    return found
