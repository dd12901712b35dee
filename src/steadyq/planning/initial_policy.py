"""The policy of `init_from`, and what a study inherits from it."""

import inspect
import math
from typing import Any, NamedTuple

import numpy as np

from steadyq.agent.policy import Policy
from steadyq.config.methods import SettingLayers, parts
from steadyq.config.settings import KWARGS, ActionSettings, ArchitectureSettings, Settings, TaskSettings
from steadyq.envs.sources import Source, is_named, maker_of
from steadyq.envs.spaces import EnvSpec
from steadyq.errors import InputError
from steadyq.nn.network import abstract_q_function
from steadyq.nn.weights import Weights, is_dropout, starting_from, weights_of
from steadyq.training.continuing import WARMUP_FRACTION

# A trained policy needs little exploration.
ALREADY_TRAINED = {"epsilon_start": 0.1, "novelty_bonus": 0, "warmup_fraction": WARMUP_FRACTION}
ANCHOR_WEIGHT = 6.0  # for a policy that had solved its task
MEANING_OF_Q = "gamma", "clip_rewards", "munchausen_weight", "munchausen_temperature"


class InitialPolicy(NamedTuple):
    description: str
    method: str
    settings: Settings
    spec: EnvSpec
    weights: Weights
    env_names: tuple[str | None, ...] = ()
    anchor_weight: float = 0

    @classmethod
    def of(cls, policy: Policy) -> InitialPolicy:
        weights = {
            name: np.asarray(x) for name, x in weights_of(policy.network).items() if not is_dropout(name)
        }
        env, source, *_, method = policy.origin
        described = repr(policy), method, policy.settings, policy.network.spec
        return cls(*described, weights, (env, source), _anchor_weight(policy))

    @property
    def inherited(self) -> dict[str, Any]:
        """The settings that the weights and their Q-values depend on."""
        layout = self.settings.values(ArchitectureSettings) | self.settings.values(ActionSettings)
        schedules = ALREADY_TRAINED | {"anchor_weight": self.anchor_weight}
        return layout | self.settings.model_dump(include={*MEANING_OF_Q}) | schedules

    def kept_by(self, method: str) -> dict[str, Any]:
        """If the user changed a size that the policy's method sets, that holds wherever it is named again."""
        if not parts(self.method) <= parts(method):
            return {}
        fixed = SettingLayers.of(self.method, {}).fixed
        return {name: x for name, x in self.settings.values(ArchitectureSettings).items() if name in fixed}

    def task_settings(self, env: Source) -> dict[str, Any]:
        """How its task was set up, if `env` is the same environment."""
        if not is_named(env, *self.env_names):
            return {}
        names = {*TaskSettings.model_fields, "eval_max_steps"}
        # All lambdas have the same name, but one without parameters cannot be the one that took arguments.
        if not isinstance(env, str) and not inspect.signature(maker_of(env, {})).parameters:
            names -= {*KWARGS}
        return self.settings.model_dump(include=names, exclude_defaults=True)

    def check_compatible(self, settings: Settings, spec: EnvSpec) -> None:
        self.spec.check_compatible(spec, settings.is_tabular)
        before, now = self.settings.model_dump(), settings.model_dump()
        for name in "learner", "action_bins", *ArchitectureSettings.model_fields:
            if before[name] != now[name]:
                raise InputError(f"{name} cannot change: the policy to start from has {name}={before[name]}")
        starting_from(abstract_q_function(settings, spec), self.weights)


def _anchor_weight(policy: Policy) -> float:
    """Holding on to a poor policy would only slow its learning."""
    gain, solved_at = policy.score.mean - policy.random_return, policy.settings.solved_at
    way = math.nan if solved_at is None else solved_at - policy.random_return
    if math.isnan(gain):  # format 1 did not score random play
        return ANCHOR_WEIGHT / 4
    is_better = gain > 2 * np.nan_to_num(policy.score.standard_error)
    share = 0.0 if not is_better else min(gain / way, 1) if way > 0 else 1.0
    return round(ANCHOR_WEIGHT * share**2, 2)
