"""The other libraries, driven through their own update and sampling functions."""

import warnings

import numpy as np
import torch
from sklearn.neural_network import BernoulliRBM

from boltzkit import Estimate
from boltzkit.likelihood import partition

# The latest PyTorch has no TorchScript, so peers that ask for it run their functions as written.
for _decorator in ("script", "export"):
    if not hasattr(torch.jit, _decorator):
        setattr(torch.jit, _decorator, lambda function: function)

with warnings.catch_warnings(action="ignore"):
    from learnergy.models import bernoulli, deep, gaussian
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.io import load_params, save_model
    from rbms.partition_function.ais import compute_partition_function_ais
    from rbms.potts_bernoulli.classes import PBRBM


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


def rbms_model(*parameters, device="cpu"):
    return BBRBM(*(torch.tensor(x, device=device) for x in parameters))


def rbms_gibbs(model, rows, n_sweeps):
    return model.sample_state(model.init_chains(len(rows), start_v=torch.as_tensor(rows)), n_sweeps)


def rbms_anneal(model, n_chains, n_steps):
    return compute_partition_function_ais(n_chains, n_steps, model)


def rbms_save_and_load(model, chains, path):
    path.unlink(missing_ok=True)
    save_model(path, model, {"visible": chains}, 1, 0.0)
    return load_params(path, 1, "cpu", torch.float32)


def rbms_fit(
    X, n_hidden, n_updates, batch_size, n_sweeps, rate, n_states=None, optimizer=torch.optim.SGD
):
    """The bare update of its training loop: no file writes, and no shuffle of all rows."""
    data = torch.as_tensor(X, dtype=torch.float32)
    shape = (data.shape[1],) if n_states is None else (data.shape[1], n_states)
    weights = 1e-4 * torch.randn(*shape, n_hidden, device=data.device)
    if n_states is None:
        model = BBRBM(weights, data.mean(0).logit(1e-4), data.new_zeros(n_hidden))
    else:
        model = PBRBM(weights, data.new_zeros(shape), data.new_zeros(n_hidden))
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer = optimizer(model.parameters(), lr=rate, maximize=True)
    chains, ones = model.init_chains(batch_size), data.new_ones(batch_size)
    with torch.no_grad():
        for _ in range(n_updates):
            batch = data[torch.randint(len(data), (batch_size,), device=data.device)]
            optimizer.zero_grad(set_to_none=False)
            seen = model.init_chains(batch_size, weights=ones, start_v=batch)
            chains = model.sample_state(chains, n_sweeps)
            model.compute_gradient(data=seen, chains=chains, centered=True)
            optimizer.step()
            if n_states is not None:  # rbms 0.6, which the GPU is timed against, has moved this.
                from rbms.potts_bernoulli.utils import ensure_zero_sum_gauge

                ensure_zero_sum_gauge(model)
    return model


def our_annealing(model, n_chains, n_steps):
    """`log_partition` with a fixed budget: half the chains run each way."""
    trained = model._model.body.bottom
    base = trained.find_base()
    return partition.annealed(trained.machine, base, None, 0, n_steps, n_chains // 2)


def normalised(model):
    """Spare a model the annealing that its first score would run. That is timed apart."""
    model._model.body.top.log_z = Estimate(0.0, 0.0, "exact", True, 0.0, 0.0)
    return model


def learnergy_model(weights, visible_bias, hidden_bias):
    model = bernoulli.RBM(*weights.shape)
    given = {"W": weights, "a": visible_bias, "b": hidden_bias}
    model.load_state_dict({name: torch.tensor(x) for name, x in given.items()})
    return model


def _unlabelled(X):
    return torch.utils.data.TensorDataset(X, torch.zeros(len(X)))


def learnergy_fit(kind, X, n_hidden, batch_size, epochs):
    model = getattr(bernoulli if kind == "RBM" else gaussian, kind)
    model(X.shape[1], n_hidden, learning_rate=0.002).fit(_unlabelled(X), batch_size, epochs)


def learnergy_stack(X, sizes, batch_size, epochs):
    n = len(sizes)
    constants = ((value,) * n for value in (1, 0.05, 0.0, 0.0, 1.0))
    model = deep.DBN(("bernoulli",) * n, X.shape[1], sizes, *constants)
    model.fit(_unlabelled(X), batch_size, (epochs,) * n)
