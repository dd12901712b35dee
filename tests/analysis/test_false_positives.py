"""Methods drawn from one distribution must be called different no more often than alpha."""

import numpy as np
import pytest

from steadyq.analysis.questions import answer
from steadyq.analysis.scores import Margins
from steadyq.settings import Criteria

SHAPES = {
    "normal": lambda rng, n: rng.normal(150, 20, n),
    "skewed": lambda rng, n: rng.lognormal(4, 1, n),
    "bimodal": lambda rng, n: rng.normal(np.where(rng.random(n) < 0.5, 30, 190), 5),
    "ceiling": lambda rng, n: np.where(rng.random(n) < 0.75, 200, rng.uniform(10, 60, n)),
}
SIZES = [(3, 3), (6, 6), (10, 10), (30, 30), (4, 30)]
NO_MARGINS = Margins(returns=0, values=0, ratio=1)  # Every significant difference then shows.


def false_positive_rate(shape, sizes, studies):
    """The share of studies with any "yes" or "worse" among their four verdicts."""
    rng, criteria = np.random.default_rng(sizes), Criteria()

    def seeds(count):
        score, bias, loss = (SHAPES[shape](rng, count) for _ in range(3))
        return {"score": score, "bias": bias, "abs_error": bias, "loss": loss, "diverged": np.zeros(count)}

    def fooled():
        columns = answer({"a": seeds(sizes[0]), "b": seeds(sizes[1])}, NO_MARGINS, criteria)["b"]
        return any(value in ("yes", "worse") for value in columns.values())

    return np.mean([fooled() for _ in range(studies)])


@pytest.mark.parametrize("shape", SHAPES)
def test_equal_methods_are_rarely_called_different(shape):
    studies, alpha = 100, Criteria().alpha
    rates = [false_positive_rate(shape, sizes, studies) for sizes in SIZES]
    assert np.mean(rates) <= alpha
    assert max(rates) <= alpha + 2 * np.sqrt(alpha * (1 - alpha) / studies)


if __name__ == "__main__":  # The table in docs/report.md.
    for name in SHAPES:
        print(name, *(f"{false_positive_rate(name, sizes, 500):.1%}" for sizes in SIZES), sep=" | ")
