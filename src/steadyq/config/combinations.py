"""The parts of methods that cannot be combined, and why."""

from typing import TYPE_CHECKING, Any

from steadyq.errors import InputError

if TYPE_CHECKING:
    from steadyq.config.settings import Settings

DISTRIBUTIONAL = "c51", "quantile", "iqn"
NEED_JOINT_HEAD = (
    *("a table", "dueling", "maxmin", "averaged", "counts"),
    *(*DISTRIBUTIONAL, "bootstrapped", "munchausen", "your own target rule"),
)
CONFLICTS = [  # a part, those that it cannot have, and the reason
    ("adaptive", ["spatial", "maxpool"], "it leaves dropout_rate at 0"),
    ("counts", ["history", "recurrent"], "it counts single observations"),
    (
        "recurrent",
        ["prioritized", "tightening", "maxmin", "svrg"],
        "it replays whole sequences through one network; history can",
    ),
    ("maxmin", DISTRIBUTIONAL, "distributions have no minimum"),
    ("tightening", [*DISTRIBUTIONAL, "bootstrapped"], "its bounds are for one value of each action"),
    ("tightening", ["munchausen"], "its bounds hold only for rewards without a bonus"),
    ("munchausen", ["double", "your own target rule"], "it values the next state by its softmax policy"),
    ("pqn", ["prioritized", "tightening", "recurrent"], "it has no replay to draw from"),
    ("pqn", ["double", "munchausen", "averaged"], "it has no target network"),
    ("pqn", ["nstep"], "td_lambda sets how far its returns reach"),
    ("pqn", DISTRIBUTIONAL, "its Q(λ) returns mix expected values"),
]


def check_combination(settings: Settings) -> None:
    has = _parts(settings)
    for part, others, reason in CONFLICTS:
        if has[part] and (other := next(filter(has.get, others), None)):
            raise InputError(f"{part} cannot have {other}: {reason}")


def needing_joint_head(settings: Settings) -> str | None:
    """The part, if any, that needs a Q-value for each combination of choices."""
    return next(filter(_parts(settings).get, NEED_JOINT_HEAD), None)


def _parts(settings: Settings) -> dict[str, Any]:
    return {
        "a table": settings.is_tabular,
        "adaptive": settings.dropout == "adaptive",
        "averaged": settings.snapshots > 1,
        "bootstrapped": settings.ensemble_size > 1,
        "c51": settings.distribution == "categorical",
        "counts": settings.count_bonus,
        "double": settings.target_rule == "double",
        "dueling": settings.dueling,
        "history": settings.history > 1,
        "iqn": settings.distribution == "implicit",
        "maxmin": settings.members > 1,
        "maxpool": settings.image_dropout == "maxpool",
        "munchausen": settings.munchausen,
        "nstep": settings.n_step > 1,
        "pqn": not settings.replay,
        "prioritized": settings.priority_exponent,
        "quantile": settings.distribution == "quantile",
        "recurrent": settings.gru_size,
        "spatial": settings.image_dropout == "spatial",
        "svrg": settings.svrg_steps,
        "tightening": settings.tightening,
        "your own target rule": settings.target_rule not in ("max", "double"),
    }
