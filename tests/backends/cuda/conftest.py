"""These tests use the GPU if there is one, and else a simulated one."""

import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def device(request):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield torch.device("cuda", torch.cuda.current_device())
        return
    if request.node.get_closest_marker("gpu"):
        pytest.skip("needs a real GPU")
    from simulated_gpu import simulation

    with simulation() as simulated:
        yield simulated
