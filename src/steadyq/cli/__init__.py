"""The `steadyq` command: parse, call, print."""

import re
import sys
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from typing import Any

import steadyq
from steadyq.cli.parsing import Parser
from steadyq.errors import InputError, RunError
from steadyq.methods import BASES, DEFAULT_METHOD, MODIFIERS
from steadyq.settings import Criteria, Settings

SEEDS = "a count, a range such as 100-129, or a list such as 1,5,9"
OUT = "a new or empty folder for the results (default: a dated one under runs/)"


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        action, options = _parser().parse_command(sys.argv[1:] if arguments is None else arguments)
        action(**options)
    except InputError as error:
        return _fail(error, 2)
    except (RunError, OSError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    return 0


def _parser() -> Parser:
    parser = Parser(prog="steadyq", description=steadyq.__doc__)
    parser.add_argument("--version", action="version", version=version("steadyq"))

    train = parser.command("train", _train, "train methods on many seeds, and compare them with the first")
    train.add_argument("env", metavar="ENV", help="an environment id, such as CartPole-v1")
    names = ", ".join(BASES | MODIFIERS)
    train.add_argument(
        "methods",
        metavar="METHOD",
        nargs="*",
        help=f"names joined by +, from {names} (default: {DEFAULT_METHOD})",
    )
    train.add_argument("--seeds", help=f"{SEEDS} (default: 10)")
    train.add_argument("--seed", type=int, help="a single seed")
    train.add_argument("--out", metavar="DIR", help=OUT)
    train.add_options("settings (the defaults are those of dqn)", Settings)
    train.add_options("report", Criteria)

    paper = parser.command("paper", _paper, "reproduce the Dropout-DQN paper's figures and table")
    paper.add_argument("--seeds", help=f"{SEEDS} (default: 10 on CartPole, 50 on the grids)")
    paper.add_argument("--steps", help="steps per seed (default: 50000 on CartPole, 5000 on the grids)")
    paper.add_argument("--out", metavar="DIR", help=OUT)

    report = parser.command("report", lambda **options: steadyq.report(**options), "rebuild a report")
    report.add_argument("path", metavar="DIR", help="a run folder")
    report.add_argument("--out", metavar="DIR", help="a new folder for the report (default: the run folder)")
    report.add_options("criteria (the defaults are the study's own)", Criteria)

    for command in train, paper, report:
        command.add_argument("--quiet", action="store_true", help="print nothing but errors")
    return parser


def _train(env: str, **options: Any) -> None:
    steadyq.train(env, **{"out": _dated_folder(env), **options})


def _paper(**options: Any) -> None:
    steadyq.paper(**{"out": _dated_folder("paper"), **options})


def _dated_folder(name: str) -> str:
    return f"runs/{re.sub(r'[^A-Za-z0-9]+', '-', name)}-{datetime.now():%Y%m%d-%H%M%S}"


def _fail(reason: object, status: int) -> int:
    print(f"steadyq: {reason}", file=sys.stderr)
    return status
