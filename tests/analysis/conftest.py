import numpy as np
import pandas as pd
import pytest


def _metrics(methods, env="Task"):
    """One evaluation per seed, from {method: {column: each seed's value}}."""
    tables = [pd.DataFrame(columns).assign(method=name) for name, columns in methods.items()]
    return pd.concat([table.assign(env=env, seed=table.index, step=100) for table in tables])


def _study(methods=("dqn", "gaussian"), env="Task", seeds=6, evaluations=8):
    """Noisy learning curves with every column."""
    rng = np.random.default_rng(0)
    steps = np.arange(1, evaluations + 1) * 1000
    index = pd.MultiIndex.from_product([[env], methods, range(seeds), steps])
    table = index.to_frame(index=False, name=["env", "method", "seed", "step"])
    progress, rank = table["step"] / steps[-1], index.codes[1]
    bias = 20 * progress / (1 + table["method"].map(list(methods).index)) + rng.normal(0, 3, len(table))
    return table.assign(
        eval_return=np.minimum(260 * progress + rng.normal(0, 30, len(table)), 200),
        eval_return_sd=5.0,
        eval_episodes=10,
        loss=rng.lognormal(-progress - rank / 2, 0.3),
        q_mean=80 + bias,
        bias=bias,
        abs_error=bias.abs() + 1,
        start_q=bias - 4.74,
        start_bias=bias,
        diverged=False,
    )


@pytest.fixture(scope="session")
def metrics_of():
    return _metrics


@pytest.fixture(scope="session")
def study():
    return _study


@pytest.fixture
def drawn(monkeypatch):
    """The figures that a test draws, kept in place of being rendered."""
    figures = {}
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.setdefault(figure)
    )
    return figures
