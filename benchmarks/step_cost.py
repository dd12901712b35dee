"""What one step costs on one core: by method, by replay size and update period, and in evaluation."""

import timeit
from itertools import pairwise
from statistics import mean, median

import jax
import jax.numpy as jnp

from steadyq.agent.build import build_agent
from steadyq.config.methods import FOR_IMAGES, MODIFIERS
from steadyq.nn.network import abstract_q_function
from steadyq.streams import Stream
from steadyq.training.compiled_driver import CompiledDriver
from steadyq.training.driver import round_up
from steadyq.training.evaluation import Evaluator
from steadyq.training.history import History

from in_process import planned, use_one_thread
from timing import run_parts, run_peer

use_one_thread()


def arithmetic(method):
    """The multiplications in the matrix products of a step, and in comparing pairs of quantiles."""
    experiment = planned("CartPole-v1", method)
    settings, network = experiment.settings, abstract_q_function(experiment.settings, experiment.spec)
    widths = experiment.spec.features, *settings.hidden, network.head.outputs
    forward = sum(a * b for a, b in pairwise(widths))
    if settings.distribution == "implicit":
        forward += network.head.outputs * experiment.spec.actions * settings.atoms
    pairs = settings.atoms**2 if settings.distribution in ("quantile", "implicit") else 0
    rows = settings.batch_size * settings.gradient_steps / settings.train_every
    return rows * (passes(settings) * forward + pairs) + forward


def passes(settings):
    """For each row of an update, in forward passes. A backward pass is two."""
    fitting = 3 * (2 if settings.dropout in ("fast", "variational-b") else 1)  # a product for the variances
    fitting *= 2 - 1 / settings.svrg_steps if settings.svrg_steps else 1
    target = settings.snapshots * settings.members + (settings.target_rule != "max")
    target *= 1 if settings.replay else settings.train_every / (settings.batch_size * settings.gradient_steps)
    bounds = 2 * settings.tightening_steps if settings.tightening else 0
    return (fitting + target + bounds) * (2 if settings.count_bonus else 1)


def warm_driver(experiment):
    driver = CompiledDriver(experiment.task, experiment.settings, [0], {})
    driver.train(0, round_up(1_000, experiment.settings.num_envs))
    return driver


def step_timer(method="dqn", **changes):
    """A function that trains some more steps, and returns the microseconds that each took."""
    experiment = planned("CartPole-v1", method, steps=10**6, **changes)
    driver, steps = warm_driver(experiment), round_up(256, experiment.settings.train_every)
    chunks = iter(range(1_024, 10**6, steps))
    return lambda: (
        1e6 / steps * timeit.timeit(lambda: driver.train(step := next(chunks), step + steps), number=1)
    )


def microseconds_in_a_loop(body, first):
    many = jax.jit(lambda carry: jax.lax.fori_loop(0, 10_000, body, carry))
    return 100 * min(timeit.repeat(lambda: jax.block_until_ready(many(first)), number=1, repeat=3))


def print_costs(methods):
    """Each method takes turns with `dqn`, so that a change in the machine's speed affects both."""
    plain = step_timer()
    print("| Method | Time | Arithmetic | Ratio |\n|---|---|---|---|")
    for method in methods:
        own = step_timer(method)
        time, explained = median(own() / plain() for _ in range(7)), arithmetic(method) / arithmetic("dqn")
        print(f"| `{method}` | {time:.2f}× | {explained:.2f}× | {time / explained:.2f} |", flush=True)


def modifiers():
    print_costs(name for name in MODIFIERS if name not in {*FOR_IMAGES, "recurrent"})


def bases():
    print_costs(["steady", "rainbow", "pqn"])


def beside_rejax():
    """PQN at its authors' settings for CartPole, in turns. It needs `make peers`."""
    own, rollouts = step_timer("pqn"), 50
    for _ in range(3):
        (report,) = run_peer(
            "rejax_solving", rollouts * 2_048, "--method", "pqn-authors", seeds=[0], pinned=True
        )
        ours, theirs = mean(own() for _ in range(rollouts)), 1e6 * report["cpu_seconds"] / (rollouts * 2_048)
        print(f"A step of PQN takes {ours:.1f} µs, and {theirs:.1f} in rejax", flush=True)


def sizes():
    for changes in {"buffer_size": 10**3}, {"buffer_size": 10**6}, {"train_every": 16}:
        timer = step_timer(**changes)
        print(f"{changes}: {min(timer() for _ in range(10)):.0f} µs a step")


def priorities():
    """Sampling a batch from a full tree and updating its priorities, without the learner."""
    experiment = planned("CartPole-v1", "prioritized")
    sampler = build_agent(experiment.settings, experiment.spec).sampler

    def sample_and_update(step, tree):
        key = Stream.REPLAY.key(0, step)
        slots, weights = sampler.sample(tree, 64, step, key)
        return sampler.update(tree, slots, weights * jax.random.normal(key, slots.shape))

    for capacity in 10**4, 10**6:
        tree = sampler.update(sampler.init(capacity), jnp.arange(capacity), jnp.ones(capacity))
        cost = microseconds_in_a_loop(sample_and_update, tree)
        print(f"Prioritized sampling at capacity {capacity:,}: {cost:.1f} µs a batch")


def precision():
    """A hidden layer's product, from inputs of each type, with float32 sums."""
    for kind in "float32", "bfloat16":

        def multiply(_, pair):
            x, weight = pair
            return jnp.matmul(x.astype(weight.dtype), weight, preferred_element_type="float32"), weight

        cost = microseconds_in_a_loop(multiply, (jnp.ones((64, 128)), jnp.eye(128, dtype=kind)))
        print(f"A product in {kind}: {cost:.0f} µs")


def evaluation():
    """Its share of a default run on CartPole-v1, compilation aside."""
    experiment, history = planned("CartPole-v1", "steady"), History()
    driver = warm_driver(experiment)
    evaluator = Evaluator(experiment.task, experiment.settings, driver, [history])

    def evaluate(step):
        evaluator.evaluate(evaluator.snapshot(step), step)

    evaluate(1_000)
    training = evaluating = 0.0
    for step in range(2_000, 50_001, 1_000):
        training += timeit.timeit(lambda step=step: driver.train(step - 1_000, step), number=1)
        evaluating += timeit.timeit(lambda step=step: evaluate(step), number=1)
    print(f"Evaluation takes {evaluating / (training + evaluating):.1%} of a default run")


if __name__ == "__main__":
    run_parts(__doc__, modifiers, bases, beside_rejax, sizes, priorities, precision, evaluation)
