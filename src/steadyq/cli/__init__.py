"""The `steadyq` command: parse, call, print."""

import re
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from importlib.metadata import version
from typing import Any

import steadyq
from steadyq.cli.parsing import Parser, form
from steadyq.envs.catalogue import OWN, TWINS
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
    train.add_argument("env", metavar="ENV", help="a Gymnasium id such as CartPole-v1, or module:Id")
    train.add_argument(
        "methods",
        metavar="METHOD",
        nargs="*",
        help=f"names from `steadyq list`, joined by + (default: {DEFAULT_METHOD})",
    )
    train.add_argument("--seeds", help=f"{SEEDS} (default: 10)")
    train.add_argument("--seed", type=int, help="a single seed")
    train.add_argument("--out", metavar="DIR", help=OUT)
    train.add_argument("--init-from", metavar="DIR", help="start from the best policy of this run folder")
    train.add_options("settings (the defaults are those of dqn)", Settings)
    train.add_options("report", Criteria)

    paper = parser.command("paper", _paper, "reproduce the Dropout-DQN paper's figures and table")
    paper.add_argument("--seeds", help=f"{SEEDS} (default: 10 on CartPole, 50 on the grids)")
    paper.add_argument("--steps", help="steps per seed (default: 50000 on CartPole, 5000 on the grids)")
    paper.add_argument("--out", metavar="DIR", help=OUT)

    report = parser.command("report", _call("report"), "rebuild a report")
    report.add_argument("path", metavar="DIR", help="a run folder")
    report.add_argument("--out", metavar="DIR", help="a new folder for the report (default: the run folder)")
    report.add_options("criteria (the defaults are the study's own)", Criteria)

    evaluate = parser.command("evaluate", _call("evaluate"), "score a policy, beside a rule of your own")
    export = parser.command("export", _call("export"), "write a policy as ONNX")
    for command in evaluate, export:
        command.add_argument("trained", metavar="DIR", help="a run folder")
        command.add_argument("method", metavar="METHOD", nargs="?", help="(default: that of the best run)")
        command.add_argument("--seed", type=int, help="(default: the best)")
    evaluate.add_argument("--episodes", type=int, help="(default: 100)")
    evaluate.add_argument("--baseline", metavar="MODULE:FUNCTION", help="a rule to play the same episodes")
    evaluate.add_argument("--env", metavar="ENV", help="another environment with the same spaces")
    evaluate.add_argument(
        "--env-kwargs", help="changes to the environment's arguments", **form(dict[str, Any])
    )
    evaluate.add_argument("--video", metavar="FILE", help="record the first episode as a .gif or .mp4")
    export.add_argument("--out", metavar="FILE", help="(default: policy.onnx)")

    for command in parser.commands.values():
        command.add_argument("--quiet", action="store_true", help="print nothing but errors")
    parser.command("list", _list, "list the methods and the compiled environments")
    return parser


def _list() -> None:
    sections: dict[str, Any] = {
        "Bases": BASES,
        "Modifiers, joined by + in any order": MODIFIERS,
        "Compiled environments": TWINS | OWN,
    }
    for title, entries in sections.items():
        print(title, *(f"  {name:<28} {entry.summary}" for name, entry in entries.items()), "", sep="\n")
    print("Any other Gymnasium id with discrete actions trains too, as does your own module:name.")


def _call(name: str) -> Callable[..., object]:
    return lambda **options: getattr(steadyq, name)(**options)


def _train(env: str, **options: Any) -> None:
    steadyq.train(env, **{"out": _dated_folder(env), **options})


def _paper(**options: Any) -> None:
    steadyq.paper(**{"out": _dated_folder("paper"), **options})


def _dated_folder(name: str) -> str:
    return f"runs/{re.sub(r'[^A-Za-z0-9]+', '-', name)}-{datetime.now():%Y%m%d-%H%M%S}"


def _fail(reason: object, status: int) -> int:
    print(f"steadyq: {reason}", file=sys.stderr)
    return status
