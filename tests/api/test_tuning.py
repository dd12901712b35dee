import tomllib

import numpy as np
import pandas as pd
import pytest

import steadyq
from steadyq.cli import main
from steadyq.config.methods import BASES
from steadyq.store.folder import Folder
from steadyq.store.records import Records
from steadyq.tuning.search import OBJECTIVES, proposals, read_space


def test_the_usual_objective_ignores_the_lucky_seeds():
    lucky, steady = np.array([0, 0, 500, 500, 500]), np.array([200, 210, 220, 230, 240])
    assert OBJECTIVES["mean"](lucky) > OBJECTIVES["mean"](steady)
    assert OBJECTIVES["weak-half"](lucky) < OBJECTIVES["weak-half"](steady) == 210


def test_the_search_closes_in_and_never_repeats_itself():
    space, trials = read_space({"learning_rate": "1e-6..1", "hidden": [[4], [8, 8]]}), []
    for _ in range(25):
        values = next(proposals(space, trials))
        trials.append((values, -abs(np.log10(values["learning_rate"]) + 2) - len(values["hidden"])))
    assert max(score for _, score in trials) > -1.2
    assert np.median([score for _, score in trials[5:]]) > -2.2  # at random it would be −3

    space, trials = read_space({"loss": "huber,squared", "n_step": (1, 2)}), []
    while values := next(proposals(space, trials), None):
        trials.append((values, 0))
    assert len(trials) == 4


@pytest.mark.long
def test_tuning_resumes_confirms_on_fresh_seeds_and_writes_the_winner(tmp_path, capsys):
    request = {"seeds": 3, "confirm": 2, "trials": 4, "steps": 300, "env_kwargs": {"size": 4}}
    request |= {"space": {"learning_rate": (0.3, 1)}}

    def stop(row):
        if row["method"] == "trial 2":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        steadyq.tune("steadyq/Gridworld-v0", "q-learning", out=tmp_path / "a", callback=stop, **request)
    assert caught.value.__notes__[-1].endswith(f"steadyq resume {tmp_path / 'a'}")
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("policies/*/*")}
    confirmation = steadyq.resume(tmp_path / "a")
    assert len(finished) >= 6
    assert all(path.stat().st_mtime_ns == then for path, then in finished.items())

    unbroken = steadyq.tune("steadyq/Gridworld-v0", "q-learning", **request)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a/trials.csv"), unbroken.trials)
    assert unbroken.trials.learning_rate[0] == 0.1
    assert unbroken.best == {
        "learning_rate": unbroken.trials.learning_rate[unbroken.trials.objective.argmax()]
    }
    assert confirmation.metrics.seed.unique().tolist() == [3, 4]

    best = tmp_path / "a/best.toml"
    assert tomllib.loads(best.read_text())["methods"]["tuned"] == {"method": "q-learning"} | unbroken.best
    pd.testing.assert_frame_equal(steadyq.run(best).metrics, confirmation.metrics)
    with pytest.raises(steadyq.InputError, match="holds a tuning with objective=weak-half"):
        steadyq.tune("steadyq/Gridworld-v0", "q-learning", out=tmp_path / "a", objective="mean", **request)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--space gama=0.1..0.9", "the nearest is 'gamma'"),
        ("--space gamma=0.9..0.1", "a lower and a higher"),
        ("--space gamma=0.5,2", "space.gamma: gamma=2"),
        ("--space gamma=0.5", "must be a range"),
        ("--space steps=2000..9000", "could not be compared"),
        ("--space dropout_rate=0.1..0.2", "no effect"),
        ("--space gamma=0.1,0.2 --gamma 0.3", "also given"),
        ("variational --space dropout_rate=0.1..0.6", "below 0.5"),
    ],
)
def test_a_bad_space_is_refused_at_once(options, message, tmp_path, capsys):
    assert main(["tune", "CartPole-v1", *options.split(), "--out", str(tmp_path / "a")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "a").exists()


@pytest.mark.long
def test_a_tuning_goes_on_with_the_method_as_it_was_when_it_began(tmp_path, monkeypatch):
    options = {"seeds": 1, "confirm": 1, "steps": 1_100, "out": tmp_path, "quiet": True}
    steadyq.tune("CartPole-v1", "dqn", trials=2, **options)
    monkeypatch.setitem(BASES, "dqn", steadyq.Method("Later", {"n_step": 3, "learning_rate": 0.1}))
    tuning = steadyq.tune("CartPole-v1", "dqn", trials=3, **options)
    assert [each.settings.n_step for each in Records.open(Folder(tmp_path / "trials")).experiments] == [1] * 3
    assert tuning.best["n_step"] == 1
