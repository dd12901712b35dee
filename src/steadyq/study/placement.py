"""Where runs train, and how many at once: side by side on an accelerator, or one to a CPU core."""

from collections.abc import Sequence

import jax

from steadyq.settings import Resources
from steadyq.store.manifest import Arm
from steadyq.study.accelerator import Accelerator
from steadyq.study.cores import Cores
from steadyq.study.memory import GB
from steadyq.study.work import Place


def place(arms: Sequence[Arm], resources: Resources) -> Place:
    """Refuses a run that cannot fit."""
    limit = (resources.max_memory or float("inf")) * GB
    return (Accelerator if _suits_accelerator(arms) else Cores)(arms, limit)


def _suits_accelerator(arms: Sequence[Arm]) -> bool:
    """A Gymnasium environment steps in Python, so a GPU pays there only for the large image network."""
    return (
        all(arm.compiled or arm.settings.convolutions == "nature" for arm in arms)
        and jax.default_backend() != "cpu"
    )
