"""The metrics that are measured on the replay at each evaluation."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from steadyq.agent.learner import Learner, LearnerState
from steadyq.agent.replay import Batch

BATCHES, RECENT_BATCHES = 16, 4


def learner_metrics(
    learner: Learner,
    state: LearnerState,
    sample: Callable[..., Batch],
    variance_sources: bool,
    key: Array,
) -> dict[str, Array]:
    """`loss` is the mean network's squared TD error, without noise or penalties, so methods can be compared.

    `recent_loss` is the same on the newest steps, which serve as a validation set.
    Both are in units of `loss_unit`, because a square in the user's units may not fit float32.
    """
    network, scale = state.online, jnp.float32(state.online.reward_scale)

    def td_errors(draw: tuple[Array, Array]) -> tuple[Array, Array]:
        """And whether each row is a step, which in a sequence some are not."""
        batch = sample(*draw)
        prediction, target = network.predict(batch.observation), learner.targets(state, batch, None)
        errors = network.head.loss(prediction, batch.action, target, scale).errors
        return errors, jnp.broadcast_to(batch.weight > 0, errors.shape)

    def gradient(key: Array) -> Array:
        target_key, noise_key = jax.random.split(jax.random.fold_in(key, 1))
        minibatch = learner.minibatch(state, sample(key), target_key)
        params = eqx.filter(network.models[0], eqx.is_array)
        return ravel_pytree(learner.gradient(network, params, [minibatch], noise_key)[0])[0]

    keys, observations = jax.random.split(key, BATCHES), sample(key).next_observation
    recent = jnp.arange(BATCHES + RECENT_BATCHES) >= BATCHES
    both = jax.lax.map(td_errors, (jnp.concatenate([keys, keys[:RECENT_BATCHES]]), recent))
    (errors, recent_errors), (is_step, is_recent_step) = (jnp.split(x, [BATCHES]) for x in both)
    is_step |= ~is_step.any()
    predictions = learner.predictions(state, observations, None)
    logged = network.metrics() | network.head.metrics(*predictions, observations.mask)
    if variance_sources:
        logged |= {
            "gradient_variance": jax.lax.map(gradient, keys).var(0, ddof=1).sum(),
            "target_error_mean": errors.mean(where=is_step) * scale,
            "target_error_sd": errors.std(where=is_step) * scale,
        }
    loss = {
        "loss": jnp.square(errors).mean(where=is_step),
        "recent_loss": jnp.square(recent_errors).mean(where=is_recent_step),
        "loss_unit": scale,
    }
    return loss | {f"method_{name}": jnp.mean(x) for name, x in logged.items()}
