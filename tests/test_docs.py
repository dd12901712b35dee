"""The manual's examples, run as a reader would run them."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from steadyq.cli import _parser, main
from steadyq.config.methods import BASES, MODIFIERS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_blocks(page, folder):
    """Every `sh` and `python` block of a page, in order, beside a copy of the examples."""
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    outputs = []
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M):
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        outputs.append(done.stdout)
    return outputs


@pytest.mark.long
def test_the_tutorial_ends_with_a_policy_that_beats_the_present_rule(tmp_path):
    training, comparison, *_ = run_blocks("docs/tutorial.md", tmp_path)
    assert "info_lost_sales_sum" in training
    assert "info_lost_sales_sum" in (tmp_path / "shop/report.html").read_text()
    assert "above its" in training
    lower_end = re.search(r"policy − baseline\s+\S+\s+\[(\S+),", comparison)[1]
    assert float(lower_end) > 0


@pytest.mark.long
def test_a_jax_environment_of_ones_own(tmp_path):
    (output,) = run_blocks("docs/environments.md", tmp_path)
    assert output.startswith("Homing")


@pytest.mark.long
@pytest.mark.usefixtures("elsewhere", "in_this_process", "without_figures")
@pytest.mark.filterwarnings("ignore")  # those of the packages
@pytest.mark.parametrize(
    "line", re.findall(r"^steadyq (train \w+:.*)", (ROOT / "docs/environments.md").read_text(), re.M)
)
def test_another_packages_environment_trains_as_it_is(line):
    small = "--seeds 1 --steps 120 --learning-starts 100 --eval-every 120 --eval-episodes 1 --no-bias --out a"
    assert main(shlex.split(f"{line} {small}")) == 0
    assert main(["evaluate", "a", "--episodes", "1"]) == 0


def test_the_methods_page_covers_every_method():
    page = (ROOT / "docs/methods.md").read_text()
    assert [name for name in BASES | MODIFIERS if f"`{name}`" not in page] == []


@pytest.mark.long
def test_the_study_file_and_the_tuning(tmp_path):
    study, tuning = run_blocks("docs/studies.md", tmp_path)
    assert (ROOT / "examples/sweep.toml").read_text() in (ROOT / "docs/studies.md").read_text()
    assert "24 runs" in study
    assert "Sensitivity to dropout_rate" in (tmp_path / "sweep/report.html").read_text()
    assert "On 5 fresh seeds" in tuning


@pytest.mark.long
def test_the_quick_start(tmp_path):
    first, second, _ = run_blocks("docs/quick-start.md", tmp_path)
    assert "cannot tell" in first
    assert "look 2" in " ".join(second.split())


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("methods", "own/report.html"),
        ("report", "yes"),
        ("scaling", "seed 1, step 2000"),
        ("architecture", "dqn"),
    ],
)
@pytest.mark.long
def test_a_pages_example(page, expected, tmp_path):
    (output,) = run_blocks(f"docs/{page}.md", tmp_path)
    assert expected in output


def test_the_commands_that_are_too_long_to_run_are_at_least_understood():
    blocks = (
        code for page in PAGES for code in re.findall(r"^```\w+\n(.*?)^```", page.read_text(), re.S | re.M)
    )
    commands = re.findall(r"^steadyq (.*)", "".join(blocks).replace("\\\n", ""), re.M)
    assert len([_parser().parse_command(shlex.split(line, comments=True)) for line in commands]) > 15


def test_the_settings_page_is_up_to_date():
    writer = runpy.run_path(str(ROOT / "docs/write_settings.py"))
    assert writer["PAGE"].read_text() == writer["page"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in (re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)


def test_the_findings_tables_are_those_of_the_stored_results():
    page = (ROOT / "docs/findings.md").read_text()
    assert runpy.run_path(str(ROOT / "benchmarks/findings/page.py"))["with_tables"](page) == page
