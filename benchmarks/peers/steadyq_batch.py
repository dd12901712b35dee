"""The default method's whole public call, with the 100 test episodes that score each seed."""

import json
import time

import steadyq

import work

request = work.arguments()
measuring = {"eval_every": request.steps, "eval_episodes": 100, "bias": False, "quiet": True}
for _ in range(request.rounds):
    start = time.perf_counter()
    results = steadyq.train(request.env, seeds=request.seeds, steps=request.steps, **measuring)
    seconds = time.perf_counter() - start
    scores = results.episodes.query("kind == 'test'").groupby("seed")["return"].mean()
    print(json.dumps({"scores": scores.tolist(), "seconds": seconds}))
