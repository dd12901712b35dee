"""Plain DQN at other sizes than the usual, beside the fastest peer. Needs `make peers`."""

from timing import run_parts, updates_per_second

CASES = {  # the seeds, the steps after the warm-up, and the options
    "1 seed": (1, 50_000, ""),
    "200 seeds": (200, 1_000, ""),
    "Width 32": (10, 50_000, "--hidden 32 32"),
    "Width 512": (10, 800, "--hidden 512 512"),
    "Width 512, 1 seed": (1, 4_000, "--hidden 512 512"),
    "Batch 32": (10, 16_000, "--batch-size 32"),
    "Batch 512": (10, 1_600, "--batch-size 512"),
    "1,000 features": (10, 1_600, "--env 1000x2"),
    "100 actions": (10, 6_000, "--env 4x100"),
    "An update every 16 steps": (10, 96_000, "--train-every 16"),
}


def training():
    print("| | steadyq | Plain JAX | Lead | A process per core | Lead |\n|---|---|---|---|---|---|")
    for name, (seeds, steps, options) in CASES.items():
        ours = updates_per_second("steadyq_dqn", 1_000 + steps, *options.split(), seeds=seeds)
        theirs = (
            updates_per_second("plain_jax", 1_000 + steps, *options.split(), seeds=seeds, pinned=pinned)
            for pinned in (False, True)
        )
        print(f"| {name} | {ours:,.0f} |", *(f"{x:,.0f} | {ours / x:.2f}× |" for x in theirs), flush=True)


if __name__ == "__main__":
    run_parts(__doc__, training)
