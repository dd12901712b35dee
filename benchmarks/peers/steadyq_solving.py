"""steadyq through its public call. Start-up and compilation are taken off, as the time of one more seed."""

import json
import os

import steadyq

import work

request = work.arguments()


def train(seeds):
    """The peers don't evaluate while they train, so this does as little of it as steadyq allows."""
    measuring = {"eval_every": request.steps, "eval_episodes": 1, "bias": False, "quiet": True}
    start = sum(os.times()[:4])
    results = steadyq.train(request.env, seeds=seeds, steps=request.steps, **measuring, **request.settings)
    return results, sum(os.times()[:4]) - start


os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "true"  # so that less is taken off, with less noise
one = min(train([0])[1] for _ in range(3))
results, seconds = train([0, *request.seeds])
scores = [steadyq.evaluate(results, seed=seed, quiet=True)["return"].mean() for seed in request.seeds]
print(json.dumps({"scores": scores, "cpu_seconds": seconds - one}))
