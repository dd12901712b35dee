"""The Q-network, put together from its parts."""

import dataclasses
from operator import itemgetter
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from steadyq.config.settings import DeepSettings, DropoutSettings, Settings
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.imports import component
from steadyq.nn.branching import BranchedHead
from steadyq.nn.convolutions import ConvNet
from steadyq.nn.distributions import DISTRIBUTIONS
from steadyq.nn.ensemble import EnsembleHead, Prior
from steadyq.nn.heads import Head, HeadInput, ScalarHead
from steadyq.nn.inputs import continuous_features, images, inputs, without_images
from steadyq.nn.layers import MLP, NETWORKS, Dense
from steadyq.nn.memory import (
    GRU,
    Memory,
    Seen,
    Window,
    advanced,
    blank_memory,
    predicted_rows,
    stacked,
    stacked_spec,
    window_of,
)
from steadyq.nn.munchausen import MunchausenHead
from steadyq.nn.normalizer import Normalizer
from steadyq.nn.q_function import QFunction, QTable
from steadyq.nn.tracing import is_off

RECURRENT, HEAD, WEIGHT_NOISE, PRIOR = range(2, 6)  # which key each of these parts derives
MANY_ACTIONS = 16


class Model(eqx.Module):
    """The parts of a network that have weights."""

    torso: Any  # a `Network` or a `ConvNet`
    gru: GRU | None
    head: Any


class QNetwork(QFunction):
    """Input scaling, a torso, any GRU, and a head. With several members, their parameters are stacked."""

    params: Any  # the arrays of a `Model`
    normalizer: Normalizer | None
    return_range: Array | None  # for C51
    prior: Prior | None
    structure: Model = eqx.field(static=True)  # the rest of the `Model`
    members: int = eqx.field(static=True)
    window: int = eqx.field(static=True)  # how many steps the torso sees
    gru_size: int = eqx.field(static=True)
    reward_unit: float = eqx.field(static=True)

    @classmethod
    def init(cls, settings: DeepSettings, spec: EnvSpec, key: Array) -> QNetwork:
        head = _head(settings, spec)
        seen, convolves = stacked_spec(spec, settings.window), settings.convolutions != "none"

        def model(key: Array) -> Model:
            outputs = 4 * settings.gru_size or head.outputs
            if convolves:
                torso = ConvNet(settings, seen, outputs, key)
            else:
                torso = component(settings.network, NETWORKS)(settings, seen.features, outputs, key)
            gru = GRU(settings, head.outputs, _part_key(key, RECURRENT)) if settings.gru_size else None
            return Model(torso, gru, head.init(_part_key(key, HEAD)))

        keys = [key, *(jax.random.fold_in(key, ~jnp.uint32(n)) for n in range(1, settings.members))]
        members = [eqx.partition(model(key), eqx.is_array) for key in keys]
        params, structure = members[0]
        if settings.members > 1:
            params = jax.tree.map(lambda *each: jnp.stack(each), *(arrays for arrays, _ in members))
        normalized = seen.without_images if convolves else seen
        has_prior = settings.ensemble_size > 1 and not is_off(settings.prior_scale)
        return cls(
            spec,
            head,
            params,
            Normalizer.init(normalized) if settings.normalize else None,
            jnp.zeros(2, jnp.float32) if settings.distribution == "categorical" else None,
            Prior(seen, head.outputs, settings.prior_scale, _part_key(key, PRIOR)) if has_prior else None,
            structure,
            settings.members,
            settings.window,
            settings.gru_size,
            settings.reward_unit,
        )

    def __call__(self, observations: Seen, key: Array | None = None) -> Array:
        return self.head.q_values(self.predict(observations, key))

    def predict(self, observations: Seen, key: Array | None = None, dropout: bool = True) -> Any:
        return self.forward(observations, key, dropout)[0]

    def predict_taken(self, observations: Seen, actions: Array, key: Array) -> tuple[Any, Array]:
        """Enough of a prediction to fit these actions, and their numbers in it.

        With many actions, leaving out the others saves three of the last layer's four products.
        """
        is_plain = type(self.head) is ScalarHead and not self.head.dueling and not self.gru_size
        if not (
            is_plain and self.head.outputs >= MANY_ACTIONS and type(self.structure.torso) in (MLP, ConvNet)
        ):
            return self.predict(observations, key), actions
        (model,) = self._perturbed(key).models
        hidden = _without_last_layer(model.torso)(self._torso_input(observations), key)
        taken = HeadInput(
            [model.torso.layers[-1].one_output(hidden, actions)], reward_scale=self.reward_scale
        )
        return self.head.predict(taken), jnp.zeros_like(actions)

    def forward(
        self, observations: Seen, key: Array | None = None, dropout: bool = True
    ) -> tuple[Any, Array | None]:
        """The head's prediction, and the GRU's next hidden state. A key also draws any weight noise."""
        x, models, hidden = self._torso_input(observations), self._perturbed(key).models, None
        key = key if dropout else None
        outputs = [model.torso(x, key) for model in models]
        if (gru := models[0].gru) and isinstance(observations, Window):
            outputs[0], hidden = gru(outputs[0], observations, _part_key(key, RECURRENT))
        if self.prior:
            prior = self.prior(self.flat_inputs(observations))
            outputs = [each + prior for each in outputs]
        given = HeadInput(
            outputs,
            models[0].head,
            self.reward_scale,
            observations.mask,
            self.return_range,
            _part_key(key, HEAD),
        )
        return self.head.predict(given), hidden

    def last_hidden(self, observations: Seen) -> Array:
        """What the last layer of a built-in torso reads."""
        return _without_last_layer(self.models[0].torso)(self._torso_input(observations), None)

    def _torso_input(self, observations: Seen) -> Any:
        """Flat features or, for convolutions, the images and any other features."""
        spec, seen = self._stacked(observations)
        flat_spec, features = self._flat_part(spec, seen)
        x = inputs(flat_spec, features, self.normalizer) if flat_spec.parts else None
        return (images(spec, seen), x) if self._convolves else x

    def flat_inputs(self, observations: Seen) -> Array:
        """All that the torso reads, with a row for each prediction."""
        x = self._torso_input(observations)
        if self._convolves:
            pixels, features = x
            flat = [
                image.reshape(image.shape[0], part.features) / part.pixel_max
                for part, image in zip(self.seen_spec.images, pixels, strict=True)
            ]
            x = jnp.concatenate(flat if features is None else [*flat, features], axis=1)
        return predicted_rows(observations, x)

    def _perturbed(self, key: Array | None) -> QNetwork:
        if key is None or not self.has_weight_noise:
            return self
        parts, layout = jax.tree.flatten(self.params, _is_dense)
        keys = jax.random.split(_part_key(key, WEIGHT_NOISE), len(parts))
        parts = [x.perturbed(keys[n]) if _is_dense(x) else x for n, x in enumerate(parts)]
        return self.with_params(jax.tree.unflatten(layout, parts))

    def initial_memory(self, batch: int) -> Memory | None:
        return blank_memory(self.spec, self.window, self.gru_size, batch) if self.window > 1 else None

    def step(self, memory: Any, observations: Observation, key: Array | None = None) -> tuple[Array, Any]:
        prediction, memory = self.predict_step(memory, observations, key)
        return self.head.q_values(prediction), memory

    def predict_step(
        self, memory: Any, observations: Observation, key: Array | None = None, dropout: bool = True
    ) -> tuple[Any, Any]:
        if memory is None:
            return self.predict(observations, key, dropout), None
        prediction, hidden = self.forward(window := window_of(memory, observations), key, dropout)
        return prediction, advanced(window, hidden)

    def continuous_features(self, observations: Seen) -> Array:
        """The features that `normalizer` standardises."""
        return continuous_features(*self._flat_part(*self._stacked(observations)))

    def _flat_part(self, spec: EnvSpec, seen: Observation) -> tuple[EnvSpec, Observation]:
        return without_images(spec, seen) if self._convolves else (spec, seen)

    def _stacked(self, observations: Seen) -> tuple[EnvSpec, Observation]:
        if isinstance(observations, Window):
            return self.seen_spec, stacked(self.spec, observations)
        return self.spec, observations

    @property
    def seen_spec(self) -> EnvSpec:
        """Of what the torso reads, which includes any earlier steps."""
        return stacked_spec(self.spec, self.window)

    @property
    def _convolves(self) -> bool:
        return isinstance(self.structure.torso, ConvNet)

    def with_params(self, params: Any, members: int | None = None) -> QNetwork:
        return dataclasses.replace(self, params=params, members=members or self.members)

    @property
    def models(self) -> list[Model]:
        if self.members == 1:
            return [eqx.combine(self.params, self.structure)]
        each = (jax.tree.map(itemgetter(n), self.params) for n in range(self.members))
        return [eqx.combine(params, self.structure) for params in each]

    @property
    def reward_scale(self) -> ArrayLike:
        """The reward that an output of 1 stands for."""
        return self.reward_unit * (1.0 if self.normalizer is None else self.normalizer.reward_size)

    @property
    def is_noisy(self) -> bool:
        return (self._convolves and self.structure.torso.is_noisy) or bool(_noisy_layers(self.structure))

    @property
    def has_weight_noise(self) -> bool:
        return any(layer.noise for layer in _dense_layers(self.params))

    def penalty(self, settings: DropoutSettings) -> ArrayLike:
        layers = _noisy_layers(self.models).values()
        return sum(layer.dropout.penalty(layer.weight, settings) for layer in layers)

    def metrics(self) -> dict[str, Array]:
        """The first member's metrics, and those of its dropout layers by depth."""
        model = self.models[0]
        layers = _noisy_layers(model).items()
        return model.torso.metrics() | {
            f"{name}_{depth}": x for depth, layer in layers for name, x in layer.dropout.metrics().items()
        }


def abstract_q_function(settings: Settings, spec: EnvSpec) -> QFunction:
    """A Q-function whose arrays have shapes but no values."""
    if settings.is_tabular:
        return jax.eval_shape(lambda: QTable.init(settings.learner, spec))
    return jax.eval_shape(lambda: QNetwork.init(settings, spec, jax.random.key(0)))


def _head(settings: DeepSettings, spec: EnvSpec) -> Head:
    if spec.branched:
        return BranchedHead(spec.action.counts, settings.target_rule == "double", loss_name=settings.loss)
    shape = spec.actions, settings.dueling, settings.target_rule
    head: Any = ScalarHead(*shape, loss_name=settings.loss)
    if settings.distribution != "none":
        head = DISTRIBUTIONS[settings.distribution](*shape, atoms=settings.atoms)
    if settings.munchausen:
        head = MunchausenHead(head, settings.munchausen_weight, settings.munchausen_temperature)
    return EnsembleHead(head, settings.ensemble_size) if settings.ensemble_size > 1 else head


def _without_last_layer(torso: Any) -> Any:
    return eqx.tree_at(lambda torso: torso.layers[-1], torso, lambda x, key: x)


def _part_key(key: Any, part: int) -> Any:
    return None if key is None else jax.random.split(key, part + 1)[part]


def _is_dense(x: Any) -> bool:
    return isinstance(x, Dense)


def _dense_layers(tree: Any) -> list[Any]:
    return list(filter(_is_dense, jax.tree.leaves(tree, _is_dense)))


def _noisy_layers(tree: Any) -> dict[int, Any]:
    return {depth: layer for depth, layer in enumerate(_dense_layers(tree)) if layer.dropout is not None}
