"""steadyq through its public call. The time of a one-update run, which is all start-up, is taken off."""

import time

import steadyq

import work

request = work.arguments()


def seconds_for(steps):
    start = time.perf_counter()
    steadyq.train(
        request.env,
        request.method,
        seeds=request.seeds,
        steps=steps,
        hidden=work.HIDDEN,
        batch_size=work.BATCH_SIZE,
        buffer_size=work.BUFFER_SIZE,
        learning_starts=min(work.LEARNING_STARTS, steps - 1),
        learning_rate=work.LEARNING_RATE,
        gamma=work.GAMMA,
        target_rate=work.TARGET_RATE,
        epsilon_end=work.EPSILON_END,
        exploration_fraction=work.EXPLORATION_FRACTION,
        quiet=True,
        # The peers don't evaluate at all, so this is as little as steadyq allows.
        **{"eval_every": steps, "eval_episodes": 1, "bias": False} | request.settings,
    )
    return time.perf_counter() - start


overhead = min(seconds_for(2) for _ in range(2))
work.report(request, seconds_for(request.steps) - overhead)
