import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from steadyq.methods import resolve
from steadyq.nn.dropout import Gaussian, Standard, Variational, kl_divergence
from steadyq.nn.network import QNetwork
from steadyq.nn.random import Stream

from probes import box_interface

KEY = Stream.DROPOUT.key(0)
ONES = jnp.ones((2_000, 100))


def test_standard_dropout_zeroes_or_rescales():
    noisy = Standard(0.2, (100, 1))(ONES, KEY)
    assert np.unique(noisy).tolist() == [0, 1.25]


@pytest.mark.parametrize("layer", [Standard, Gaussian, Variational])
def test_noise_has_mean_one_and_variance_alpha(layer):
    noisy = np.asarray(layer(0.2, (100, 1))(ONES, KEY))
    assert noisy.mean() == pytest.approx(1, abs=0.005)
    assert noisy.var() == pytest.approx(0.25, rel=0.01)
    for axis in 0, 1:  # each example and each unit has noise of its own
        assert noisy.var(axis).mean() == pytest.approx(0.25, rel=0.03)


def test_kl_divergence():
    def expected_log_noise(alpha):
        density = stats.norm(1, alpha**0.5).pdf
        return integrate.quad(lambda x: density(x) * np.log(abs(x)), -9, 11, points=[0])[0]

    assert kl_divergence(0.25) == pytest.approx(0.733210, abs=1e-6)
    assert kl_divergence(1.0) == pytest.approx(0, abs=1e-6)
    integrated = -0.5 * np.log(0.25) + expected_log_noise(0.25) - expected_log_noise(1)
    assert kl_divergence(0.25) == pytest.approx(integrated, abs=0.01)


def test_dropout_sits_on_the_input_and_between_hidden_layers():
    settings = resolve("gaussian", {"hidden": (8, 8, 8), "input_dropout_rate": 0.25, "dropout_rate": 0.5})
    network = QNetwork(settings, box_interface((4,), 2), KEY)
    assert [layer.dropout and layer.dropout.rate for layer in network.layers] == [0.25, 0.5, 0.5, None]
