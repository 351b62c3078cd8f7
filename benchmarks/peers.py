"""The other libraries, driven through their own update and sampling functions."""

import warnings

import numpy as np
import torch
from sklearn.neural_network import BernoulliRBM

with warnings.catch_warnings(action="ignore"):
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.partition_function.ais import compute_partition_function_ais
    from rbms.potts_bernoulli.classes import PBRBM
    from rbms.potts_bernoulli.utils import ensure_zero_sum_gauge
    from rbms.training.pcd import fit_batch_pcd


def sklearn_model(weights, visible_bias, hidden_bias):
    model = BernoulliRBM(len(hidden_bias), random_state=0)
    model.components_, model.n_features_in_ = np.asfortranarray(weights.T), len(weights)
    model.intercept_visible_, model.intercept_hidden_ = visible_bias, hidden_bias
    return model


def sklearn_gibbs(model, rows, n_sweeps):
    for _ in range(n_sweeps):
        # It returns booleans, which would make the next product float64.
        rows = model.gibbs(rows).astype(np.float32)
    return rows


def rbms_model(*parameters):
    return BBRBM(*(torch.tensor(x) for x in parameters))


def rbms_gibbs(model, rows, n_sweeps):
    return model.sample_state(model.init_chains(len(rows), start_v=torch.tensor(rows)), n_sweeps)


def rbms_anneal(model, n_chains, n_steps):
    return compute_partition_function_ais(n_chains, n_steps, model)


def rbms_fit(X, n_hidden, n_updates, batch_size, n_sweeps, rate, n_states=None):
    """The bare update of its training loop: no file writes, and no shuffle of all rows."""
    data, generator = torch.as_tensor(X, dtype=torch.float32), torch.Generator().manual_seed(0)
    shape = (data.shape[1],) if n_states is None else (data.shape[1], n_states)
    weights = 1e-4 * torch.randn(*shape, n_hidden, generator=generator)
    if n_states is None:
        model = BBRBM(weights, data.mean(0).logit(1e-4), torch.zeros(n_hidden))
    else:
        model = PBRBM(weights, torch.zeros(shape), torch.zeros(n_hidden))
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate, maximize=True)
    chains, ones = model.init_chains(batch_size), torch.ones(batch_size)
    with torch.no_grad():
        for _ in range(n_updates):
            batch = data[torch.randint(len(data), (batch_size,), generator=generator)]
            optimizer.zero_grad(set_to_none=False)
            chains, _ = fit_batch_pcd((batch, ones), chains, model, n_sweeps, 1.0)
            optimizer.step()
            if n_states is not None:
                ensure_zero_sum_gauge(model)
    return model
