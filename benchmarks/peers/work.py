"""The work that every contender does, and the way each reports its time."""

import argparse
import json
import time
import timeit
from contextlib import contextmanager
from functools import partial
from operator import itemgetter

BUFFER_SIZE, LEARNING_STARTS = 100_000, 1_000
LEARNING_RATE, GAMMA, TARGET_RATE = 5e-4, 0.99, 0.01
EPSILON_END, EXPLORATION_FRACTION = 0.05, 0.2
MANY = 10_000  # observations in a large call of predict
WARM_UP = LEARNING_STARTS  # on pixels, the steps that are not timed; the last few of them update
PIXELS = {
    "learning_starts": WARM_UP - 20,
    "buffer_size": 10_000,
    "target_every": 1_000,
    "exploration_fraction": 0.1,
}


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--method", default="dqn")
    parser.add_argument("--settings", type=json.loads, default={})
    parser.add_argument("--hidden", type=int, nargs="+", default=[128, 128])
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--train-every", type=int, default=1)
    parser.add_argument("--num-envs", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=1, help="repeats of the work, with a report for each")
    parser.add_argument("--whole-call", action="store_true", help="take no start-up off steadyq's time")
    parser.add_argument("--vmap", action="store_true", help="train the seeds side by side")
    parser.add_argument("--device", default="cpu", help="PyTorch's; JAX reads JAX_PLATFORMS")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    return parser.parse_args()


def report(request, seconds):
    updates = len(request.seeds) * (request.steps - LEARNING_STARTS) / request.train_every
    print(json.dumps({"updates": updates, "seconds": seconds}))


def report_solving(request, train, score):
    """The seconds that `train` takes in each round, and the score of each policy that it returns."""
    scores = None
    for _ in range(request.rounds):
        start, cpu_start = time.perf_counter(), time.process_time()
        trained = train()
        times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
        scores = scores or [float(score(each)) for each in trained]
        print(json.dumps({"scores": scores} | times))


def compiled_for_seeds(request, train):
    """A function without arguments that trains all seeds, in turn or side by side."""
    import jax

    seeds = jax.numpy.array(request.seeds)
    batched = jax.vmap(train) if request.vmap else partial(jax.lax.map, train)
    program = jax.jit(batched).lower(seeds).compile()

    def train_all():
        trained = jax.device_get(program(seeds))
        return [jax.tree.map(itemgetter(row), trained) for row in range(len(seeds))]

    return train_all


@contextmanager
def timed(request):
    """Wraps the training of all seeds, after compilation."""
    start = time.perf_counter()
    yield
    report(request, time.perf_counter() - start)


def fastest(call, number=1):
    return min(timeit.repeat(call, number=number, repeat=3)) / number


def per_step(play):
    """Policies differ in how long they last. `play` returns its steps."""
    start = time.perf_counter()
    steps = play()
    return (time.perf_counter() - start) / steps
