"""What a test needs of the machine, and what happens when that is missing."""

import os

import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA card")


def require(found, reason):
    """Return `found`. If it is missing, skip the test, or fail it under GRADFIT_TEST_STRICT."""
    if found:
        return found
    if os.environ.get("GRADFIT_TEST_STRICT"):
        pytest.fail(reason)
    pytest.skip(reason)
