import os

import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA card")


def require(found, reason):
    """Skip a test whose program or data is missing, except where everything must run."""
    if not found:
        (pytest.fail if os.environ.get("GRADFIT_TEST_STRICT") else pytest.skip)(reason)
    return found
