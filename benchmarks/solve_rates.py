"""How many seeds `steady` solves. Seeds from 1000 to 1199 are for published figures: tune on others."""

import argparse

import steadyq

TASKS = {  # steps, the score that counts as solved, seeds
    "CartPole-v1": (50_000, 475, 100),
    "Acrobot-v1": (100_000, -100, 100),
    "MountainCar-v0": (120_000, -110, 100),
    "LunarLander-v3": (200_000, 200, 16),
}


def scores(env, method, seeds, steps):
    results = steadyq.train(
        env, method, seeds=seeds, steps=steps, eval_every=steps, eval_episodes=100, bias=False, quiet=True
    )
    return results.metrics.eval_return.to_numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=TASKS)
    parser.add_argument("--method", default="steady")
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--seeds", type=int)
    request = parser.parse_args()
    print("| Task | Steps | Solved at | Seeds solved | Mean | Worst |\n|---|---|---|---|---|---|")
    for env in request.envs:
        steps, solved_at, count = TASKS[env]
        seeds = range(request.first_seed, request.first_seed + (request.seeds or count))
        final = scores(env, request.method, seeds, steps)
        solved = f"{(final >= solved_at).sum()} of {len(final)}"
        print(
            f"| {env} | {steps:,} | {solved_at} | {solved} | {final.mean():.4g} | {final.min():.4g} |",
            flush=True,
        )
