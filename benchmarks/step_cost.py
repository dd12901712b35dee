"""What one step costs on one core: against the replay's size, the update period and evaluation."""

import os
import time

from steadyq.envs.sources import open_task
from steadyq.methods import resolve
from steadyq.study.placement import WORKER_ENVIRONMENT
from steadyq.training.compiled import CompiledDriver

os.environ |= WORKER_ENVIRONMENT


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def driver_for(method, **changes):
    settings = resolve(method, changes)
    return CompiledDriver(open_task("CartPole-v1", settings), settings, [0], {})


def microseconds_per_step(method="dqn", **changes):
    driver = driver_for(method, **{"steps": 10**6} | changes)
    chunks = [seconds(driver.advance, step, step + 1_000) for step in range(0, 10_000, 1_000)]
    return 1e3 * min(chunks[2:])


def evaluation_share():
    """Of a default run on CartPole-v1, compilation aside."""
    driver = driver_for("steady")
    driver.advance(0, 1_000), driver.evaluate(1_000)
    training = evaluating = 0.0
    for step in range(2_000, 50_001, 1_000):
        training += seconds(driver.advance, step - 1_000, step)
        evaluating += seconds(lambda step: driver.evaluate(step).returns.block_until_ready(), step)
    return evaluating / (training + evaluating)


if __name__ == "__main__":
    for changes in {"buffer_size": 10**3}, {"buffer_size": 10**6}, {"train_every": 16}:
        print(f"{changes}: {microseconds_per_step(**changes):.0f} µs a step")
    print(f"Evaluation takes {evaluation_share():.1%} of a default run")
