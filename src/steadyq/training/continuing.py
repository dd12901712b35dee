"""How a finished run goes on if only its weights were kept."""

from steadyq.agent.anchor import anchor_share
from steadyq.agent.novelty import BONUS_FRACTION
from steadyq.config.settings import Settings

WARMUP_FRACTION = 0.1  # for trained weights, which large updates on a nearly empty replay would damage


def for_remaining_steps(settings: Settings, done: int) -> Settings:
    """The settings of a new run from those weights, whose schedules are the rest of the whole run's."""
    if not done:
        return settings
    remaining, progress = settings.steps - done, done / settings.steps

    def rest_of(fraction: float) -> float:
        return max(fraction * settings.steps - done, 1) / remaining

    explored = min(done / max(settings.exploration_fraction * settings.steps, 1), 1)
    changes = {
        "steps": remaining,
        "learning_starts": min(settings.learning_starts, remaining // 4),
        "learning_rate": settings.learning_rate * (1 - progress * settings.anneal),
        "warmup_fraction": WARMUP_FRACTION,
        "anchor_weight": settings.anchor_weight * anchor_share(progress),
        "epsilon_start": settings.epsilon_start + explored * (settings.epsilon_end - settings.epsilon_start),
        "exploration_fraction": rest_of(settings.exploration_fraction),
        "imitation_fraction": rest_of(settings.imitation_fraction),
        # Never 0 unless it was: a still longer run would need the counts that go with it.
        "novelty_bonus": settings.novelty_bonus * max(1 - progress / BONUS_FRACTION, 1e-9),
    }
    return settings.model_copy(update=changes)
