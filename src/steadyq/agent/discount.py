"""The discount's warm-up (François-Lavet et al. 2015).

With a short horizon, actions differ more in value, and errors do not add up over as many steps.
"""

import jax.numpy as jnp
from jax.typing import ArrayLike

from steadyq.nn.tracing import is_off

SHORTENING = 10  # of the horizon, at the start


def discount(gamma: float, warmup: float, horizon: int, step: ArrayLike) -> ArrayLike:
    """From γ¹⁰ to γ, over the first `warmup` of the `horizon` steps."""
    if is_off(warmup):
        return gamma
    return gamma ** (SHORTENING ** jnp.maximum(1 - step / (warmup * horizon), 0))
