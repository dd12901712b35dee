import io
import subprocess
import sys

import pandas as pd
import pytest

import steadyq
from steadyq.cli import main
from steadyq.config.methods import BASES, MODIFIERS
from steadyq.envs.catalogue import BUILT_IN, MINATAR, PORTS


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian CartPole-v1", "unknown command 'trian'; the nearest is 'train'"),
        ("train", "required: ENV"),
        ("train Cartpole-v1", "the nearest is 'CartPole-v1'"),
        ("train CartPole-v1 gausian", "unknown method 'gausian'; the nearest is 'gaussian'"),
        ("train CartPole-v1 gaussian+standard", "conflict"),
        ("train CartPole-v1 gaussian dqn+gaussian", "named twice"),
        ("train CartPole-v1 --gama 0.9", "the nearest is '--gamma'"),
        ("train CartPole-v1 --gamma 1.5", "gamma='1.5': must be less than or equal to 1"),
        ("train CartPole-v1 --learning-rate nan", "finite"),
        ("train CartPole-v1 --loss hubber", "the nearest is 'huber'"),
        ("train CartPole-v1 --hidden 64,0", "hidden='0'"),
        ("train CartPole-v1 --steps 500", "nothing would be learned"),
        ("train CartPole-v1 --target-every 99999", "never be updated"),
        ("train CartPole-v1 dqn --dropout-rate 0.2", "no effect"),
        ("train CartPole-v1 gaussian --hidden 64", "give input_dropout_rate"),
        ("train CartPole-v1 variational --dropout-rate 0.5", "below 0.5"),
        ("train CartPole-v1 --seeds 3 --seed 1", "not both"),
        ("train steadyq/Gridworld-v0 --env-kwargs sise=3", "the nearest is 'size'"),
        ("train steadyq/Gridworld-v0 --env-kwargs size=1", "from 2 to 100"),
        ("train steadyq/Gridworld-v0 --env-kwargs size", "KEY=VALUE"),
        ("train CartPole-v1 --action-bins 5", "the actions are not continuous"),
        ("train missing_module:Env-v0", "No module named 'missing_module'"),
        ("train CartPole-v1 --env-kwargs wind=3", "wind"),
        ("train FrozenLake-v1 --info-keys porb", "the nearest is 'prob'"),
        ("train FrozenLake-v1 --eval-env-kwargs map_name=8x8", "64 categories"),
        ("train CartPole-v1 steady+dqn", "two bases"),
        ("train CartPole-v1 sarsa", "continuous"),
        ("train FrozenLake-v1 sarsa+double", "'sarsa' has neither"),
        ("train FrozenLake-v1 sarsa --batch-size 8", "no effect"),
        ("train CartPole-v1 thompson --dropout-rate 0 --input-dropout-rate 0", "needs dropout"),
        ("train CartPole-v1 tightening --gamma 0", "gamma above 0"),
        ("train CartPole-v1 --dropout gausian", "the nearest is 'gaussian'"),
        ("train CartPole-v1 math:sqrt", "is not a steadyq.Dropout"),
        ("train CartPole-v1 dqn maxmin --members 4", "members=4 applies to every method"),
        ("train CartPole-v1 spatial", "observations that are images"),
        ("train ALE/Pong-v5 spatial+cutout", "conflict"),
        ("train ALE/Pongg-v5", "the nearest is 'ALE/Pong-v5'"),
        ("train ALE/Pong-v5 --max-memory 6", "needs about 7.8"),
        ("train caf\udcc3\udca9:make", "set PYTHONUTF8=1"),
        ("paper --steps 10", "nothing would be learned"),
        ("report nowhere", "nowhere does not exist"),
        ("report .", "is an empty folder"),
        ("resume .", "no study.json"),
        ("train CartPole-v1 --steps 900000000 --buffer-size 900000000 --max-memory 8", "needs about 30.1 GB"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("steadyq.executors.runner.SECONDS_BETWEEN_LINES", 600)  # even on a busy machine
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not any(tmp_path.iterdir())


def test_results_are_never_overwritten(tmp_path, capsys):
    (tmp_path / "metrics.csv").write_text("mine")
    assert main(["train", "CartPole-v1", "--out", str(tmp_path)]) == 2
    assert "already holds files" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("metrics.csv", "mine")]


def test_list_gives_a_line_for_each_method_and_environment(capsys):
    assert main(["list"]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert listed == [*BASES, *MODIFIERS, *PORTS, *BUILT_IN, *MINATAR]


def test_letters_that_the_terminal_lacks_are_escaped(tmp_path, monkeypatch):
    table = pd.DataFrame({"env": "Forêt", "method": "a", "seed": 0, "step": [1], "eval_return": 1.0})
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
    steadyq.report(table)
    assert rb"For\xeat" in printed.getvalue()


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "steadyq", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--learning-rate" in done.stdout
    assert " jax" not in done.stderr


@pytest.mark.long
def test_paper_at_a_small_size(tmp_path, capsys):
    assert main(["paper", "--seeds", "1", "--steps", "1100", "--out", str(tmp_path)]) == 0
    assert "Table I" in capsys.readouterr().out
    figures = {path.name for path in (tmp_path / "figures").iterdir()}
    assert {f"figure{number}.{kind}" for number in range(3, 7) for kind in ("png", "pdf")} <= figures
    assert len(pd.read_csv(tmp_path / "summary.csv")) == 9
    assert "175584" in (tmp_path / "table1.csv").read_text()
