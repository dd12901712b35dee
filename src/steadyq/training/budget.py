"""How many episodes an evaluation plays, and for how long."""

import math
from typing import Any, NamedTuple

from steadyq.config.settings import Settings

EPISODES, MAX_EPISODES = 10, 1_000  # unless `eval_episodes` is given; Q and bias come from the first ten
# Short episodes go on for a share of the steps since the last evaluation. The last evaluation picks the
# policy and the test scores it, so those two take a share of the whole run.
SHARE, FINAL_SHARE, MAX_EXTRA_STEPS = 0.1, 0.25, 2_000
RANDOM_SHARE = 0.04  # of the run, for scoring random play
SHORTEST_CUT, CUT_FACTOR = 10_000, 5
SCOUTING_LIMIT = 10 * SHORTEST_CUT  # for the one episode that looks for an end, if none has been seen
NEGLIGIBLE = 1e-3  # a return is complete once the discount on what follows is below this
MAX_HORIZON = 10_000


class Budget(NamedTuple):
    episodes: Any  # at least so many are played
    step_limit: Any  # by seed: where an episode is cut
    min_steps: Any  # further episodes are played until they add up to so many
    past_limit: Any  # steps beyond a time limit or a cut, which complete the returns behind bias
    random: Any = False  # whether the actions are random


def evaluation_steps(settings: Settings, default_count: int) -> list[int]:
    every = settings.eval_every or max(settings.steps // default_count, 100)
    return [*range(every, settings.steps, every), settings.steps]


def step_limit(longest_ended: int) -> int:
    """A power of ten, so that the runs of a study cut alike unless their episodes differ tenfold."""
    return max(SHORTEST_CUT, 10 ** math.ceil(math.log10(CUT_FACTOR * max(longest_ended, 1))))


def min_steps(settings: Settings, previous: int, step: int) -> int:
    if settings.eval_episodes:
        return 0
    steps = SHARE * (step - previous) if step < settings.steps else FINAL_SHARE * settings.steps
    return int(min(steps, MAX_EXTRA_STEPS))


def effective_horizon(gamma: float) -> int:
    """How many steps complete a return that never terminates."""
    needed = math.log(NEGLIGIBLE) / math.log(gamma) if 0 < gamma < 1 else math.inf if gamma else 1
    return math.ceil(min(needed, MAX_HORIZON))
