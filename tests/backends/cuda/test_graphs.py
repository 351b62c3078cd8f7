"""What a replayed graph sees, and what it may not do."""

import pytest
import torch

from boltzkit.backends import random
from boltzkit.backends.graphs import _MOST_CALLS, Graphs


def test_tensors_and_floats_are_fed_to_each_replay_and_counters_move_on(device):
    total, graphs, constant = torch.zeros(2, device=device), Graphs(device), [1]

    def add(values, counters, rate):
        total.add_(values * rate * constant[0])
        random.advance(counters)

    counters, wanted = random.streams(0, 2, device=device), random.streams(0, 2)
    for i in range(6):
        graphs.run(add, torch.full_like(total, i), counters, float(i))
        constant[0] = 1 if i < 3 else 100  # The graph holds the value that it was captured with.
    random.advance(wanted, 6)
    assert total.tolist() == [sum(i * i for i in range(6))] * 2
    assert counters.tolist() == wanted.tolist()


def test_only_a_few_graphs_are_kept(device):
    graphs = Graphs(device)
    for size in range(1, 40):
        graphs.run(torch.neg, torch.ones(size, device=device))
    assert len(graphs._calls) == _MOST_CALLS


@pytest.mark.parametrize("dropped", [0, 1, 39])
def test_dropping_a_graph_leaves_the_others_their_cublas_workspace(device, dropped):
    """There are more graphs than PyTorch has streams."""
    matrix = torch.ones(64, 64, device=device)
    owners = [Graphs(device) for _ in range(40)]
    for graphs in owners:
        for _ in range(4):
            graphs.run(torch.mm, matrix, matrix)
    owners.pop(dropped).clear()
    torch.cuda.empty_cache()
    for graphs in owners:
        assert graphs.run(torch.mm, matrix, 2 * matrix).mean() == 128


@pytest.mark.skipif(torch.cuda.is_available(), reason="a failed capture spoils a real stream")
@pytest.mark.parametrize(
    "mistake",
    [
        float,
        lambda x: x[x > 0],
        lambda x: x + torch.ones(1).to(x.device),
        lambda x: x + torch.ones(1),
    ],
)
def test_the_simulation_refuses_what_cuda_does(device, mistake):
    graphs, values = Graphs(device), torch.ones(1, device=device)
    with pytest.raises(AssertionError, match=r"in a graph|mixes devices"):
        [graphs.run(mistake, values) for _ in range(4)]
