import pytest
import torch

from boltzkit.backends.cpu import launch


@pytest.fixture(params=[1, 2])
def threads(request, monkeypatch):
    """Even the smallest job is shared among this many threads."""
    monkeypatch.setattr(launch, "_WORK_A_THREAD", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    assert torch.get_num_threads() == request.param
    torch.set_num_threads(before)
