import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from steadyq.agent.build import build_agent
from steadyq.agent.optimizers import OPTIMIZERS, make_optimizer
from steadyq.agent.replay import Batch
from steadyq.envs.spaces import Observation
from steadyq.nn.network import QNetwork
from steadyq.streams import Stream

import reference
from probes import box_spec, resolve
from reference import flat, layers_of, relative_error

SPEC = box_spec((8,), 4)
KEY = Stream.DROPOUT.key(0)


def problem(method="dqn", **changes):
    """Real sizes: 128 × 128 and a batch of 64, with a target network that differs from the online one."""
    settings = resolve(method, changes)
    online, target = (QNetwork.init(settings, SPEC, Stream.WEIGHTS.key(seed)) for seed in (0, 1))
    rng = np.random.default_rng(0)
    batch = Batch(
        observation=Observation((jnp.float32(rng.normal(size=(64, 8))),)),
        action=jnp.int32(rng.integers(4, size=64)),
        reward=jnp.float32(rng.normal(size=64)),
        discount=jnp.float32(0.99 * (rng.random(64) > 0.2)),
        next_observation=Observation((jnp.float32(rng.normal(size=(64, 8))),)),
    )
    init = learner_of(settings).init
    return settings, init(online)._replace(target=init(target).target), batch


def learner_of(settings):
    return build_agent(settings, SPEC).learner


@jax.jit
def update(settings, state, batch, step, key=KEY):
    learner = learner_of(settings)
    state, errors = learner.update(state, [learner.minibatch(state, batch, key)], step, key)
    return learner.update_target(state, step), errors


def noises_of(network, key):
    """The factors that each layer's dropout draws under this key."""
    return [
        np.float64(layer.dropout(jnp.ones((64, inputs)), jnp.eye(inputs), jax.random.fold_in(key, depth)))
        if layer.dropout
        else 1.0
        for depth, (layer, inputs) in enumerate(zip(network.params.torso.layers, (8, 128, 128), strict=True))
    ]


@jax.jit
def jitted_loss_and_gradient(settings, learner, batch, key=KEY):
    online, minibatch = learner.online, learner_of(settings).minibatch(learner, batch, key)
    (value, _), gradient = jax.value_and_grad(learner_of(settings).loss, has_aux=True)(
        online.params, [minibatch], key, online
    )
    return value, gradient


@pytest.mark.parametrize(
    ("method", "kind"), [("dqn", "squared"), ("dqn", "huber"), ("standard", "squared"), ("gaussian", "huber")]
)
def test_loss_and_gradient_match_float64(method, kind):
    settings, learner, batch = problem(method, loss=kind)
    value, gradient = jitted_loss_and_gradient(settings, learner, batch)
    expected, expected_gradient, _ = reference.loss_and_gradient(
        layers_of(learner.online.params.torso),
        layers_of(learner.target.params.torso),
        batch,
        kind == "huber",
        noises_of(learner.online, KEY),
    )
    assert value == pytest.approx(expected, rel=1e-5)
    assert relative_error(flat(layers_of(gradient.torso)), flat(expected_gradient)) < 1e-5


def test_variational_loss_and_alpha_gradient_match_float64():
    settings, learner, batch = problem(
        "variational", kl_weight=1e-3, input_dropout_rate=0.2, dropout_rate=0.2
    )
    value, gradient = jitted_loss_and_gradient(settings, learner, batch)
    noises = noises_of(learner.online, KEY)
    td_loss, _, by_noise = reference.loss_and_gradient(
        layers_of(learner.online.params.torso), layers_of(learner.target.params.torso), batch, noises=noises
    )
    assert value == pytest.approx(td_loss + 1e-3 * (8 + 128) * 0.733210, rel=1e-5)

    alpha = 0.25
    kl_slope = -(0.5 / alpha + 1.16145124 - 2 * 1.50204118 * alpha + 3 * 0.58629921 * alpha**2)
    for depth in 0, 1:
        by_alpha = (by_noise[depth] * (noises[depth] - 1) / (2 * alpha)).sum(0) + 1e-3 * kl_slope
        actual = gradient.torso.layers[depth].dropout.logit_alpha
        assert relative_error(np.float64(actual), by_alpha * alpha * (1 - alpha)) < 1e-4


def test_whole_updates_match_float64():
    settings, learner, batch = problem()
    mean = square = 0.0
    for count in 1, 2, 3:
        online, target = layers_of(learner.online.params.torso), layers_of(learner.target.params.torso)
        gradient = flat(reference.loss_and_gradient(online, target, batch)[1])
        expected, mean, square = reference.adam(flat(online), gradient, mean, square, count, 5e-4)
        learner, _ = update(settings, learner, batch, count, KEY)
        moved = flat(layers_of(learner.online.params.torso)) - flat(online)
        assert relative_error(moved, expected - flat(online)) < 1e-3
        np.testing.assert_allclose(
            flat(layers_of(learner.target.params.torso)), 0.99 * flat(target) + 0.01 * expected, atol=1e-7
        )


def descend(optimizer, gradients):
    def step(state, gradient):
        return optimizer.update(gradient, state, gradient)[::-1]

    return jax.lax.scan(step, optimizer.init(gradients[0]), gradients)[1].sum(0)


@pytest.mark.parametrize(
    ("kind", "scale", "theirs"),
    [
        ("rmsprop", 1, optax.rmsprop(0.1, 0.95, eps=0.01, eps_in_sqrt=False, centered=True)),
        ("rmsprop-atari", 32, optax.rmsprop(0.1, 0.95, eps=0.01, centered=True)),  # on a summed loss
    ],
)
def test_centred_rmsprop_equals_optax(kind, scale, theirs):
    gradients = jnp.float32(np.random.default_rng(0).normal(size=(20, 3)) * [1e-4, 1e-2, 1])
    np.testing.assert_allclose(
        descend(OPTIMIZERS[kind](0.1), gradients), descend(theirs, scale * gradients), rtol=1e-4
    )


def test_rmsprop_stays_finite_on_a_constant_gradient():
    gradients = jnp.tile(jnp.linspace(0.1, 1, 50)[None], (1_000, 1))
    assert jnp.isfinite(descend(OPTIMIZERS["rmsprop"](0.1), gradients)).all()


def test_gradients_are_clipped_by_their_global_norm():
    optimizer = make_optimizer(optax.sgd, 1.0, 0.0, 0.1)
    np.testing.assert_allclose(descend(optimizer, jnp.array([[3, 4], [0.3, 0.4]])), [-0.09, -0.12], rtol=1e-6)


def test_any_optax_optimizer_trains_the_weights_but_does_not_decay_a_dropout_rate():
    def sgd_with_decay(learning_rate):
        return optax.chain(optax.add_decayed_weights(10), optax.sgd(learning_rate))

    settings, learner, batch = problem("gaussian", optimizer=sgd_with_decay, dropout_rate=0.2)
    _, gradient = jitted_loss_and_gradient(settings, learner, batch, jax.random.split(KEY)[1])
    before, after = learner.online.params, update(settings, learner, batch, 1)[0].online.params
    expected = flat(layers_of(before.torso)) * (1 - 5e-3) - 5e-4 * flat(layers_of(gradient.torso))
    np.testing.assert_allclose(flat(layers_of(after.torso)), expected, atol=1e-6)
    assert after.torso.layers[1].dropout.rate == np.float32(0.2)


def test_weight_decay_shrinks_the_weights_beside_adams_step_and_leaves_a_dropout_rate_alone():
    def updated(**changes):
        settings, learner, batch = problem("gaussian", dropout_rate=0.2, **changes)
        return learner.online.params.torso, update(settings, learner, batch, 1)[0].online.params.torso

    (before, plain), (_, decayed) = updated(), updated(weight_decay=10)
    expected = flat(layers_of(plain)) - 5e-4 * 10 * flat(layers_of(before))
    np.testing.assert_allclose(flat(layers_of(decayed)), expected, atol=1e-6)
    assert decayed.layers[1].dropout.rate == np.float32(0.2)


@pytest.mark.parametrize("method", ["standard", "standard+double"])
def test_only_the_fitted_prediction_is_noisy(method):
    settings, learner, batch = problem(method, dropout_rate=0.5, input_dropout_rate=0.5)
    plain_settings, plain, _ = problem(method, dropout="none")
    keys = [Stream.DROPOUT.key(0, step) for step in (1, 2)]
    for key in keys:
        np.testing.assert_array_equal(
            learner_of(settings).targets(learner, batch, key),
            learner_of(plain_settings).targets(plain, batch, key),
        )
    np.testing.assert_array_equal(learner.online(batch.observation), plain.online(batch.observation))
    first, second = (jitted_loss_and_gradient(settings, learner, batch, key)[0] for key in keys)
    assert first != second


def test_noise_in_targets_is_a_setting_and_raises_them():
    settings, learner, batch = problem("standard", dropout_rate=0.5, noisy_targets=True)
    keys = jax.random.split(KEY, 50)
    noisy = jax.vmap(lambda key: learner_of(settings).targets(learner, batch, key))(keys)
    calm = learner_of(settings.model_copy(update={"noisy_targets": False})).targets(learner, batch, KEY)
    assert (noisy[0] != noisy[1]).any()
    assert noisy.mean() > calm.mean()


def test_a_fixed_rate_is_not_trained():
    settings, learner, batch = problem("gaussian", dropout_rate=0.2)
    assert update(settings, learner, batch, 1, KEY)[0].online.params.torso.layers[
        1
    ].dropout.rate == np.float32(0.2)


@pytest.mark.parametrize("method", ["dqn", "double"])
def test_an_illegal_action_is_never_in_a_target(method):
    settings, learner, batch = problem(method)
    tempting = eqx.tree_at(
        lambda net: net.params.torso.layers[-1].bias, learner.online, jnp.array([[1e6, 0, 0, 0]])
    )
    mask = np.tile([False, True, True, True], (64, 1))
    mask[0] = False  # as some environments give at the end
    masked = batch._replace(next_observation=batch.next_observation._replace(mask=mask))
    wanted = learner_of(settings).targets(learner_of(settings).init(tempting), masked, KEY)
    legal_best = np.where(mask.any(1), tempting(batch.next_observation)[:, 1:].max(1), 0)
    np.testing.assert_allclose(wanted, batch.reward + batch.discount * legal_best, atol=1e-6)


def test_weights_scale_each_windows_share_of_the_loss():
    settings, learner, batch = problem()
    first_only = batch._replace(weight=64 * jnp.eye(64)[0])
    _, errors = update(settings, learner, batch, 1, KEY)
    assert jitted_loss_and_gradient(settings, learner, first_only)[0] == pytest.approx(
        errors[0].item() ** 2, rel=1e-4
    )


def test_each_update_fits_one_member_at_random():
    settings, learner, batch = problem("maxmin", members=3)
    for step in range(1, 61):
        before = learner.online.params.torso.layers[1].stored
        learner, _ = update(settings, learner, batch, step, Stream.DROPOUT.key(0, step))
        assert (learner.online.params.torso.layers[1].stored != before).any((1, 2)).sum() == 1
    assert learner.optimizer[0].count.sum() == 60
    assert learner.optimizer[0].count.min() > 10


@pytest.mark.parametrize(
    ("method", "shape", "actions"),
    [("gaussian+layernorm", (8,), 40), ("noisy", (8,), 200), ("spatial", (8, 8, 2), 18)],
)
def test_with_many_actions_only_the_taken_ones_are_computed_and_the_gradient_is_the_same(
    method, shape, actions
):
    settings = resolve(method, {"reward_unit": 3, "convolutions": "minatar" if shape[1:] else "none"})
    spec, rng = box_spec(shape, actions), np.random.default_rng(0)
    network = QNetwork.init(settings, spec.for_convolutions() if shape[1:] else spec, KEY)
    seen = network.spec.blank(64)
    seen = seen._replace(parts=(jnp.float32(rng.random(seen.parts[0].shape)),))
    taken = jnp.int32(rng.integers(actions, size=64))

    def from_taken(params):
        prediction, places = network.with_params(params).predict_taken(seen, taken, KEY)
        assert prediction.mean.shape == (64, 1)
        return jnp.sin(network.head.value(prediction, places)).sum()

    def from_all(params):
        return jnp.sin(network.with_params(params)(seen, KEY)[jnp.arange(64), taken]).sum()

    found, expected = (jax.jit(jax.value_and_grad(each))(network.params) for each in (from_taken, from_all))
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)
