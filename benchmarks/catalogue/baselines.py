"""Plain PyTorch for the features that no peer has: the same algorithms, in float32."""

import itertools

import torch
from torch.nn.functional import logsigmoid, softplus

from boltzkit.sampling import conditional

N_CHAINS = conditional.N_CHAINS
BURN_IN, N_LOOKS, SWEEPS_A_LOOK = 40, conditional.N_LOOKS, 3


def tensors(*arrays):
    return [torch.tensor(x) for x in arrays]


def draw(field):
    return (torch.rand_like(field) < field.sigmoid()).float()


def normal(field):
    return field + torch.randn_like(field)


def batches(X, size, count):
    return (X[torch.randint(len(X), (size,))] for _ in range(count))


def impute(rows, sweep):
    """`sweep` maps states to the next states and their means."""
    rows = torch.from_numpy(rows).repeat_interleave(N_CHAINS, 0)
    missing, states, total = rows.isnan(), rows.nan_to_num(), 0
    for done in range(-BURN_IN, N_LOOKS * SWEEPS_A_LOOK):
        new, means = sweep(states)
        states = torch.where(missing, new, states)
        if done >= 0 and done % SWEEPS_A_LOOK == 0:
            total = total + means
    return torch.where(missing, total / N_LOOKS, rows).unflatten(0, (-1, N_CHAINS)).mean(1)


def rbm_sweep(weights, a, b, states, visible=draw):
    field = torch.addmm(a, draw(torch.addmm(b, states, weights)), weights.T)
    return visible(field), field.sigmoid() if visible is draw else field


def ising_sweep(couplings, bias, states):
    by_unit, thresholds = states.T.contiguous(), torch.rand(states.shape[::-1]).logit_()
    thresholds -= bias[:, None]
    for row, threshold, out in zip(couplings, thresholds, by_unit, strict=True):
        torch.gt(row @ by_unit, threshold, out=out)
    return by_unit.T, by_unit.T


def fit_ising(X, n_updates, batch_size, n_sweeps):
    couplings, bias = torch.zeros(X.shape[1], X.shape[1]), X.mean(0).logit(1e-4)
    chains, rate = X[:batch_size].clone(), 0.05 / batch_size
    for batch in batches(X, batch_size, n_updates):
        chains = repeated(lambda states: ising_sweep(couplings, bias, states), chains, n_sweeps)
        couplings.addmm_(batch.T, batch, alpha=rate).addmm_(chains.T, chains, alpha=-rate)
        couplings.fill_diagonal_(0)
        bias += rate * (batch - chains).sum(0)


def repeated(sweep, states, n_sweeps):
    for _ in range(n_sweeps):
        states = sweep(states)[0]
    return states


def flip_scores(weights, a, b, X):
    """The change of log p as each unit of each row flips."""
    results = []
    for row, field in zip(X, torch.addmm(b, X, weights), strict=True):
        flip = 1 - 2 * row
        moved = softplus(torch.addcmul(field, flip[:, None], weights)).sum(1)
        results.append(flip * a + moved - softplus(field).sum())
    return torch.stack(results)


def forward(layers, x):
    for weights, bias in layers:
        x = torch.addmm(bias, x, weights).sigmoid_()
    return x


def belief_bound(layers, biases_down, X, n_draws):
    def log_p(states, field):
        return (states * field + logsigmoid(-field)).sum(1)

    (*lower, (top, top_bias)), draws = layers, []
    for _ in range(n_draws):
        below, total = X, 0
        for (weights, bias), down in zip(lower, biases_down, strict=False):
            field = torch.addmm(bias, below, weights)
            above = draw(field)
            total = total + log_p(below, torch.addmm(down, above, weights.T)) - log_p(above, field)
            below = above
        top_field = torch.addmm(top_bias, below, top)
        draws.append(total + below @ biases_down[-1] + softplus(top_field).sum(1))
    return torch.stack(draws).logsumexp(0)


def mean_field(weights, biases, X, n_iterations):
    """Of a deep machine with two hidden layers."""
    given, top = torch.addmm(biases[1], X, weights[0]), biases[2].sigmoid().expand(len(X), -1)
    for _ in range(n_iterations):
        middle = torch.addmm(given, top, weights[1].T).sigmoid_()
        top = torch.addmm(biases[2], middle, weights[1]).sigmoid_()
    return middle, top


def deep_sweep(weights, biases, states):
    middle = draw(torch.addmm(biases[1], states[0], weights[0]).addmm_(states[2], weights[1].T))
    visible = draw(torch.addmm(biases[0], middle, weights[0].T))
    return ((visible, middle, draw(torch.addmm(biases[2], middle, weights[1]))),)


def fit_deep_machine(X, hidden_sizes, n_updates, batch_size, n_sweeps):
    sizes = X.shape[1], *hidden_sizes
    weights = [0.01 * torch.randn(shape) for shape in itertools.pairwise(sizes)]
    biases = [X.mean(0).logit(1e-4), *map(torch.zeros, hidden_sizes)]
    chains, rate = [draw(bias.expand(batch_size, -1)) for bias in biases], 0.05 / batch_size
    for batch in batches(X, batch_size, n_updates):
        seen = batch, *mean_field(weights, biases, batch, 8)
        chains = repeated(lambda states: deep_sweep(weights, biases, states), chains, n_sweeps)
        for i, own in enumerate(weights):
            own.addmm_(seen[i].T, seen[i + 1], alpha=rate)
            own.addmm_(chains[i].T, chains[i + 1], alpha=-rate)
        for bias, data, model in zip(biases, seen, chains, strict=True):
            bias += rate * (data - model).sum(0)


def descend(parameters, loss, rows, optimizer=torch.optim.SGD):
    steps = optimizer([x.requires_grad_() for x in parameters], lr=0.01)
    for batch in rows:
        steps.zero_grad()
        loss(batch).backward()
        steps.step()


def fit_tied_autoencoder(X, n_hidden, n_updates, batch_size):
    weights = 0.01 * torch.randn(X.shape[1], n_hidden)
    a, b = torch.zeros(X.shape[1]), torch.zeros(n_hidden)

    def loss(x):
        hidden = torch.addmm(b, x, weights).sigmoid()
        again = torch.addmm(a, hidden.detach(), weights.T).sigmoid()
        echo = torch.addmm(b, again.detach(), weights).sigmoid()
        return ((again - x).square().sum() + (echo - hidden.detach()).square().sum()) / len(x)

    descend([weights, a, b], loss, batches(X, batch_size, n_updates))


def fit_autoencoder(X, hidden_sizes, n_updates, batch_size):
    sizes = X.shape[1], *hidden_sizes, *hidden_sizes[-2::-1], X.shape[1]
    modules = [
        module
        for shape in itertools.pairwise(sizes)
        for module in (torch.nn.Linear(*shape), torch.nn.Sigmoid())
    ]
    network, entropy = torch.nn.Sequential(*modules[:-1]), torch.nn.BCEWithLogitsLoss()
    rows = batches(X, batch_size, n_updates)
    descend(network.parameters(), lambda x: entropy(network(x), x), rows, torch.optim.Adam)
