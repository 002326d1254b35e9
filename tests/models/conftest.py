import pytest
import torch


@pytest.fixture(autouse=True, scope="package")
def one_thread():
    """These tables are small, and torch's idle threads would spin on the other cores."""
    torch.set_num_threads(1)
