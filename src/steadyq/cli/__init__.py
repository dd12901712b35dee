"""The `steadyq` command. Each subcommand but `list` calls the public function of the same name."""

import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from glob import glob
from importlib.metadata import version
from pathlib import Path
from typing import Any

import steadyq
from steadyq.cli.parsing import Parser
from steadyq.config.methods import BASES, DEFAULT_METHOD, MODIFIERS
from steadyq.config.options import Criteria, Execution, Search
from steadyq.config.settings import Settings
from steadyq.envs.catalogue import BUILT_IN, MINATAR, PORTS
from steadyq.errors import InputError, RunError
from steadyq.printing import escape_unprintable
from steadyq.store.folder import dated_folder

ENV = "a Gymnasium id such as CartPole-v1, or module:Id"
METHOD = f"from `steadyq list`, joined by + (default: {DEFAULT_METHOD})"
SEEDS = "a count, a range such as 100-129, or a list such as 1,5,9"
AUTO = "or auto for as many as the verdict on the policy needs"
OUT = "a new or empty folder for the results (default: a dated one under runs/)"
TRAINING_COMMANDS = "train", "run", "tune", "resume", "paper"


def main(arguments: Sequence[str] | None = None) -> int:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # treat SIGTERM like Ctrl-C
    escape_unprintable()
    try:
        _execute(*_parser().parse_command(sys.argv[1:] if arguments is None else arguments))
    except InputError as error:
        return _fail(error, 2)
    except (RunError, OSError) as error:
        return _fail(error, 1)
    except KeyboardInterrupt as error:
        return _fail(error, 130)
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def _parser() -> Parser:
    parser = Parser(prog="steadyq", description=steadyq.__doc__)
    parser.add_argument("--version", action="version", version=version("steadyq"))

    train = parser.command("train", "train methods on many seeds, and compare them with the first")
    train.add_argument("env", metavar="ENV", help=ENV)
    train.add_argument("methods", metavar="METHOD", nargs="*", help=METHOD)
    train.add_argument("--seeds", help=f"{SEEDS} (default: 10), {AUTO}")
    train.add_argument("--seed", type=int, help="a single seed")
    train.add_argument("--out", metavar="DIR", help=OUT)
    train.add_argument("--init-from", metavar="DIR", help="start from the best policy of this run folder")
    train.add_options("settings (the defaults are those of dqn, and differ on images)", Settings)
    train.add_options("report", Criteria)

    run = parser.command("run", "run a study file: several environments, methods and sweeps")
    run.add_argument("study", metavar="STUDY.toml")
    run.add_argument("--seeds", help=f"{SEEDS}, {AUTO}; in place of the study's")
    run.add_argument("--out", metavar="DIR", help=OUT)
    run.add_options("settings, in place of the study's", Settings)
    run.add_options("report", Criteria)

    tune = parser.command("tune", "search for a method's settings, and confirm them on fresh seeds")
    tune.add_argument("env", metavar="ENV", help=ENV)
    tune.add_argument("method", metavar="METHOD", nargs="?", help=METHOD)
    tune.add_pairs("--space", "what to search, such as learning_rate=1e-4..1e-2 n_step=1,3,5")
    tune.add_argument("--seeds", help=f"{SEEDS}, for every trial (default: 8)")
    tune.add_argument("--out", metavar="DIR", help=f"{OUT}, or an earlier tuning's folder to continue it")
    tune.add_options("search", Search)
    tune.add_options("fixed settings", Settings)
    tune.add_options("report", Criteria)

    resume = parser.command("resume", "finish a study that was stopped, or extend one")
    resume.add_argument("path", metavar="DIR", help="a run folder")
    resume.add_argument("--steps", metavar="TOTAL", help="a new number of steps for each run")
    resume.add_argument("--seeds", metavar="TOTAL", type=_total, help=f"a new number for each method, {AUTO}")
    resume.add_argument("--max-seeds", metavar="N", help=Criteria.model_fields["max_seeds"].description)
    resume.add_argument("--add", metavar="METHOD", nargs="+", action="extend", help="further methods")
    resume.add_argument("--env", metavar="ENV", help="module:function, if ENV was a Python object")
    for command in tune, resume:
        command.add_argument("--same-task", action="store_true", help="declare that ENV is the same task")

    paper = parser.command("paper", "reproduce the Dropout-DQN paper's figures and table")
    paper.add_argument("--seeds", help=f"{SEEDS} (default: 10 on CartPole, 50 on the grids)")
    paper.add_argument("--steps", help="steps per seed (default: 50000 on CartPole, 5000 on the grids)")
    paper.add_argument("--out", metavar="DIR", help=OUT)
    for command in run, paper:
        command.add_argument("--dry-run", action="store_true", help="only print the runs and their memory")
    for command in train, run, tune, resume, paper:
        command.add_options("running", Execution)

    report = parser.command("report", "rebuild a report, or compare results from anywhere")
    report.add_argument(
        "sources",
        metavar="[NAME=]PATH",
        nargs="+",
        help="a run folder, a CSV file, logs of Stable-Baselines3, RL Zoo or CleanRL, or a pattern for those",
    )
    report.add_argument(
        "--out", metavar="DIR", help="a new folder (default: the only run folder, else one under runs/)"
    )
    report.add_argument("--env", metavar="NAME", help="the environment of the results that name none")
    report.add_pairs("--columns", "your names for the columns, such as seed=run")
    report.add_argument("--decimal", metavar=".|,", help="the decimal mark, if a file is ambiguous")
    report.add_argument("--solved-at", metavar="X", help="the return that counts as solved")
    report.add_options("criteria (the defaults are the study's own)", Criteria)

    evaluate = parser.command("evaluate", "score a policy, and compare it with a rule of your own")
    export = parser.command("export", "write a policy as ONNX")
    for command in evaluate, export:
        command.add_argument("trained", metavar="DIR", help="a run folder")
        command.add_argument("method", metavar="METHOD", nargs="?", help="(default: that of the best run)")
        command.add_argument("--seed", type=int, help="(default: the best)")
        command.add_argument("--trained-on", metavar="ENV", help="which of a study's several environments")
    evaluate.add_argument("--episodes", type=int, help="(default: 100)")
    evaluate.add_argument(
        "--eval-max-steps", metavar="N", help="cut episodes here (default: far beyond any that ended)"
    )
    evaluate.add_argument("--baseline", metavar="random|MODULE:FUNCTION", help="it plays the same episodes")
    evaluate.add_argument("--trace", metavar="FILE", help="write each step of the policy to a CSV file")
    evaluate.add_argument("--env", metavar="ENV", help="another environment with the same spaces")
    evaluate.add_pairs("--env-kwargs", "changes to the environment's arguments")
    evaluate.add_argument("--video", metavar="FILE", help="record the first episode as a .gif or .mp4")
    export.add_argument("--out", metavar="FILE", help="(default: policy.onnx)")

    for command in parser.commands.values():
        command.add_argument("--quiet", action="store_true", help="print nothing but errors")
    parser.command("list", "list the methods and the compiled environments")
    return parser


def _total(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _list() -> None:
    sections: dict[str, Any] = {
        "Bases": BASES,
        "Modifiers, joined by + in any order": MODIFIERS,
        "Compiled environments": PORTS | BUILT_IN | MINATAR,
    }
    for title, entries in sections.items():
        print(title, *(f"  {name:<28} {entry.summary}" for name, entry in entries.items()), "", sep="\n")
    print("Other Gymnasium ids train too, such as ALE/Pong-v5 or your module:name.")


def _execute(command: str, options: dict[str, Any]) -> None:
    if command == "list":
        _list()
        return
    sources = options.pop("sources", [])
    if "space" in options:  # 1,3 is parsed as a tuple, which `tune` would take for a range
        space = options["space"]
        options["space"] = {name: list(x) if isinstance(x, tuple) else x for name, x in space.items()}
    match command:
        case "train":
            options.setdefault("out", dated_folder(options["env"]))
        case "run":
            options.setdefault("out", dated_folder(Path(options["study"]).stem))
        case "tune":
            options.setdefault("out", dated_folder(f"tune-{options['env']}"))
        case "paper":
            options.setdefault("out", dated_folder("paper"))
        case "report" if len(sources) > 1 or not Path(sources[0], "study.json").exists():
            options.setdefault("out", dated_folder("report"))
    trains = command in TRAINING_COMMANDS and not {"dry_run", "ray"} & options.keys()
    with ExitStack() as stack:
        if trains and "jax" not in sys.modules:  # Importing JAX takes seconds, so a worker does it meanwhile.
            from steadyq.workers import spare_worker

            stack.enter_context(spare_worker())
        getattr(steadyq, command)(*map(_labelled, sources), **options)


def _labelled(text: str) -> str | dict[str, str]:
    """Split NAME=PATH. The name and the path may each contain = too."""
    splits = [(text[:n], text[n + 1 :]) for n, letter in enumerate(text) if letter == "="]
    if not splits or _exists(text):
        return text
    name, path = next(((name, path) for name, path in splits if _exists(path)), splits[-1])
    return {name: path}


def _exists(pattern: str) -> bool:
    return Path(pattern).exists() or bool(glob(pattern))  # noqa: PTH207 (it may be absolute)


def _fail(error: BaseException, status: int) -> int:
    notes = getattr(error, "__notes__", ())
    print(f"steadyq: {str(error) or 'interrupted'}", *notes, sep="\n", file=sys.stderr)
    return status
