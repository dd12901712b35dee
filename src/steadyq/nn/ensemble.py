"""Bootstrapped DQN with randomized priors (Osband et al. 2016, 2018). The members share one torso."""

import math
from operator import itemgetter
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from steadyq.envs.spaces import EnvSpec
from steadyq.nn.heads import Distribution, Fit, Head, HeadInput, Step, action_values
from steadyq.nn.kernels import product

PRIOR_WIDTH = 32


class EnsembleHead(Head):
    """Q is the members' mean. A prediction has the members on its first axis, and a target on its second."""

    member: Head = eqx.field(static=True)
    size: int = eqx.field(static=True)

    @property
    def outputs(self) -> int:
        return self.size * self.member.outputs

    def init(self, key: Array) -> Any:
        return self.member.init(key)

    def predict(self, given: HeadInput) -> Any:
        each = [x.reshape(x.shape[0], self.size, self.member.outputs) for x in given.outputs]
        return jax.vmap(lambda outputs: self.member.predict(given._replace(outputs=outputs)), 1)(each)

    def q_values(self, prediction: Any) -> Array:
        return self.members_q(prediction).mean(0)

    def members_q(self, prediction: Any) -> Array:
        return jax.vmap(self.member.q_values)(prediction)

    def acting_q(self, prediction: Any, members: Array | None) -> Array:
        assert members is not None
        return action_values(self.members_q(prediction).transpose(1, 2, 0), members[:, None] - 1)

    def is_greedy(self, prediction: Any, actions: Array, mask: Array | None) -> Array:
        """For all members. A return that went on past another's choice would erase a member's optimism."""
        return jax.vmap(self.member.is_greedy, (0, None, None))(prediction, actions, mask).all(0)

    def target(self, step: Step, online: Any, target: Any) -> Any:
        def of_member(number: Array, online: Any, target: Any) -> Any:
            own = step._replace(predict=lambda: jax.tree.map(itemgetter(number), step.predict()))
            return self.member.target(own, online, target)

        return jax.vmap(of_member, out_axes=1)(jnp.arange(self.size), online, target)

    def loss(self, prediction: Any, actions: Array, target: Any, scale: ArrayLike) -> Fit:
        each = jax.vmap(self.member.loss, (0, None, 1, None))(prediction, actions, target, scale)
        return Fit(*(x.mean(0) for x in each))

    def metrics(self, online: Any, target: Any, mask: Array | None) -> dict[str, Array]:
        return jax.vmap(self.member.metrics, (0, 0, None))(online, target, mask)

    def distribution(self, prediction: Any) -> Distribution:
        """The mixture of the members'."""
        values, probabilities = jax.vmap(self.member.distribution, out_axes=2)(prediction)
        shape = *values.shape[:2], -1
        return Distribution(values.reshape(shape), probabilities.reshape(shape) / self.size)


class Prior(eqx.Module):
    """A fixed random network that is added to the outputs, so that members differ where there is no data."""

    weight: Array
    bias: Array
    readout: Array

    def __init__(self, spec: EnvSpec, outputs: int, scale: float, key: Array):
        """The outputs have an SD of about `scale` on standardised inputs."""
        keys = jax.random.split(key, 3)
        non_zero = sum(len(part.counts) or part.features for part in spec.parts)
        self.weight = jax.random.normal(keys[0], (spec.features, PRIOR_WIDTH)) / math.sqrt(non_zero)
        self.bias = 0.3 * jax.random.normal(keys[1], (1, PRIOR_WIDTH))
        self.readout = scale * math.sqrt(2 / PRIOR_WIDTH) * jax.random.normal(keys[2], (PRIOR_WIDTH, outputs))

    def __call__(self, x: Array) -> Array:
        return product(jax.nn.relu(product(x, self.weight) + self.bias), self.readout)
