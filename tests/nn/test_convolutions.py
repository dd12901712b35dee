import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy.signal import correlate

from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.nn import kernels
from steadyq.nn.convolutions import cut_out, drop_maps, pool_with_dropout
from steadyq.nn.inputs import images
from steadyq.nn.network import QNetwork, abstract_q_function
from steadyq.planning.pixels import pixel_defaults
from steadyq.streams import Stream

from probes import resolve

KEY = Stream.DROPOUT.key(0)


def pixels(*shape, actions=6):
    return EnvSpec.of(gym.spaces.Box(0, 255, shape, np.uint8), gym.spaces.Discrete(actions))


def settings_for(spec, method="dqn", **explicit):
    return resolve(method, explicit, task_defaults=pixel_defaults(spec, None, None))


def assert_same_with_gradients(ours, theirs, *arguments):
    def both(function):
        gradients = jax.grad(lambda *given: jnp.sin(function(*given)).sum(), range(len(arguments)))
        return jax.jit(lambda: [function(*arguments), *gradients(*arguments)])()

    for actual, expected in zip(both(ours), both(theirs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-4)


@pytest.mark.parametrize(("kernel", "stride", "cached"), [(3, 1, 2**19), (8, 4, 5_000), (4, 2, 1), (3, 3, 1)])
def test_convolutions_equal_scipys_and_their_gradients_those_of_lax(kernel, stride, cached, monkeypatch):
    monkeypatch.setattr(kernels, "CACHED_FLOATS", cached)
    rng = np.random.default_rng(0)
    x, weight, bias = (
        np.float32(rng.normal(0, 0.3, s)) for s in [(6, 21, 14, 3), (kernel**2 * 3, 5), (1, 5)]
    )

    def ours(x, weight, bias):
        return kernels.convolve(x, weight, bias, kernel, stride)

    def theirs(x, weight, bias):
        filters, layout = weight.reshape(kernel, kernel, 3, 5), ("NHWC", "HWIO", "NHWC")
        return (
            lax.conv_general_dilated(x, filters, (stride,) * 2, "VALID", dimension_numbers=layout)
            + bias[None, None]
        )

    first_map = correlate(np.float64(x[4]), weight[:, 0].reshape(kernel, kernel, 3), "valid")[
        ::stride, ::stride
    ]
    np.testing.assert_allclose(ours(x, weight, bias)[4, ..., :1], first_map + bias[0, 0], atol=1e-5)
    assert_same_with_gradients(ours, theirs, x, weight, bias)


@pytest.mark.parametrize("sides", [(20, 3, 12), (20, 12, 3), (4, 12, 12), (1, 3, 2), (20, 12, 12)])
def test_the_thin_product_is_a_product(sides):
    arguments = (np.float32(np.random.default_rng(0).normal(size=s)) for s in (sides[:2], sides[1:]))
    assert_same_with_gradients(kernels.product, jnp.matmul, *arguments)


@pytest.mark.parametrize("shape", [(20, 12), (1, 12), (2, 1), (3, 4, 5)])
def test_layer_normalisation_standardises_each_row(shape):
    x = np.random.default_rng(0).normal(1, 2, size=shape)
    x[0] = 0
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
    np.testing.assert_allclose(kernels.standardize(np.float32(x)), expected, atol=1e-5)
    assert_same_with_gradients(
        kernels.standardize, lambda x: jax.nn.standardize(x, epsilon=1e-6), np.float32(x)
    )


@pytest.mark.parametrize(("shape", "count"), [((10, 10, 4), 132_566), ((4, 84, 84), 1_684_128 + 513 * 6)])
def test_the_image_picks_the_published_network(shape, count):
    spec = pixels(*shape)
    assert sum(x.size for x in jax.tree.leaves(abstract_q_function(settings_for(spec), spec))) == count


def test_every_order_of_axes_gives_the_same_image():
    stack = np.random.default_rng(0).integers(0, 255, (2, 2, 7, 9, 3), np.uint8)
    last = np.concatenate([stack[:, 0], stack[:, 1]], axis=-1)
    for given in stack, last, np.moveaxis(last, 3, 1):
        np.testing.assert_array_equal(images(pixels(*given.shape[1:]), Observation((given,)))[0], last)


def test_pooling_at_test_time_is_the_mean_of_pooling_with_dropout():
    window = jnp.float32([[3, 1], [4, 2]]).reshape(1, 2, 2, 1)
    assert pool_with_dropout(window, 0.5, None).item() == 3.0625
    drawn = pool_with_dropout(jnp.tile(window, (50_000, 1, 1, 1)), 0.2, KEY)
    assert drawn.mean() == pytest.approx(pool_with_dropout(window, 0.2, None).item(), abs=0.01)
    assert np.unique(drawn).tolist() == [0, 1, 2, 3, 4]


def test_cutout_blanks_a_clipped_square_in_all_channels_without_rescaling():
    cut = np.asarray(cut_out(jnp.ones((5_000, 10, 10, 2)), 4, KEY))
    assert np.unique(cut).tolist() == [0, 1]
    np.testing.assert_array_equal(cut[..., 0], cut[..., 1])
    areas = (1 - cut[..., 0]).sum((1, 2))
    assert np.unique(areas).tolist() == [4, 6, 8, 9, 12, 16]
    assert np.mean(areas == 16) == pytest.approx(0.7**2, abs=0.03)


def test_spatial_dropout_zeroes_or_doubles_whole_maps():
    dropped = np.asarray(drop_maps(jnp.ones((200, 3, 3, 16)), 0.5, KEY))
    assert np.unique(dropped).tolist() == [0, 2]
    assert (dropped == dropped[:, :1, :1]).all()
    assert dropped.mean() == pytest.approx(1, abs=0.06)
    assert (dropped[0] != dropped[1]).any()


@pytest.mark.parametrize("method", ["spatial", "cutout", "maxpool", "variational-b+dueling"])
def test_only_a_key_makes_noise(method):
    spec = pixels(9, 11, 2)
    network = jax.jit(lambda: QNetwork.init(settings_for(spec, method), spec, KEY))()
    seen = Observation((np.random.default_rng(0).integers(0, 255, (8, 9, 11, 2), np.uint8),))
    mean, again, noisy, other = jax.jit(
        lambda: [network(seen, k) for k in (None, None, *jax.random.split(KEY))]
    )()
    assert network.is_noisy
    np.testing.assert_array_equal(mean, again)
    assert abs(noisy - mean).max() > 1e-4 < abs(noisy - other).max()
