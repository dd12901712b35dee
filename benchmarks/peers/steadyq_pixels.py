"""steadyq's `dqn` at its defaults for pixels. The time of a run that is only the warm-up is taken off."""

import time

import steadyq

import work

request = work.arguments()


def seconds_for(steps):
    least_evaluation = {"eval_every": steps, "eval_episodes": 1, "eval_max_steps": 100, "bias": False}
    start = time.perf_counter()
    steadyq.train(
        request.env, "dqn", seeds=request.seeds, steps=steps, quiet=True, **work.PIXELS, **least_evaluation
    )
    return time.perf_counter() - start


overhead = min(seconds_for(work.WARM_UP) for _ in range(2))
for _ in range(request.rounds):
    work.report(request, seconds_for(request.steps) - overhead)
