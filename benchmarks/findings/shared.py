"""What the clean and the noisy study have in common."""

from pathlib import Path

HERE = Path(__file__).parent
RUNS = HERE.parent.parent / "runs/findings"
FRESH_SEEDS = "10000-10029"


def write(name, table):
    table.to_csv(HERE / f"results/{name}.csv", index=False, float_format="%.4g")
