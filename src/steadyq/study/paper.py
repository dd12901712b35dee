"""The experiments of Sabry and Khalifa's paper."""

from steadyq.settings import Criteria, Resources
from steadyq.study.plan import plan
from steadyq.study.results import Results
from steadyq.study.running import Out, run_study
from steadyq.study.seeds import Seeds

METHODS = ("dqn", "gaussian", "variational")
GRID = {"steps": 5_000, "gamma": 0.9}
EXPERIMENTS: dict[str, tuple[str, int, dict]] = {
    "CartPole-v0": ("CartPole-v0", 10, {"steps": 50_000}),
    "Gridworld": ("steadyq/Gridworld-v0", 50, GRID),
    "Gridworld with noisy rewards": (
        "steadyq/Gridworld-v0",
        50,
        GRID | {"env_kwargs": {"reward_noise": 1.0}},
    ),
}


def paper(
    *, seeds: Seeds | None = None, steps: int | None = None, out: Out = None, quiet: bool = False
) -> Results:
    """Reproduce the paper's figures and table. `seeds` and `steps` resize every experiment."""
    resized = {} if steps is None else {"steps": steps}
    planned = [
        arm
        for label, (env, published_seeds, settings) in EXPERIMENTS.items()
        for arm in plan(env, METHODS, published_seeds if seeds is None else seeds, settings | resized, label)
    ]
    return run_study(planned, Criteria(), Resources(), out, quiet, layout="paper")
