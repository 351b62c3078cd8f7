"""The exact rule against autograd, for machines with real-valued visible units."""

import itertools

import numpy as np
import pytest
import torch
from examples import machine, normal

from boltzkit.learning.rules.contrastive import Exact
from boltzkit.units import Binary, Gaussian, ReLU


@pytest.mark.parametrize("visible", [[Gaussian(3)], [ReLU(3)], [Binary(1), Gaussian(1), ReLU(1)]])
def test_the_direction_is_the_gradient_of_the_likelihood(visible):
    model, data = machine([visible, [Binary(2)]]), normal(0, 7, 3).abs()
    data = torch.where(model.layers[0].n_states == 0, data, (data > 1).float())
    smooth = model.mapped(lambda x: x.double().requires_grad_())
    hidden = torch.tensor(list(itertools.product((0, 1), repeat=2))).double()
    log_z = smooth.log_marginal(hidden, side=1).logsumexp(0)
    (smooth.log_marginal(data.double()).mean() - log_z).backward()

    direction = Exact(model).direction(data, None)
    np.testing.assert_allclose(direction.weights, smooth.weights.grad, atol=1e-5)
    np.testing.assert_allclose(direction.bias, smooth.bias.grad, atol=1e-5)
    for got, precision in zip(direction.units, smooth.units.parameters, strict=True):
        np.testing.assert_allclose(got, precision.grad, atol=1e-5)
