"""Every example in the README and the docs runs as it is written."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PIPELINE, ROOT, cli

import hpo

README = ROOT / "README.md"
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

TRAINER = """
import re, sys
rate = re.search(r"learning_rate(?:_base)?: ([\\d.e-]+)", open(sys.argv[2]).read())[1]
print("auc =", 0.9 - abs(float(rate) - 0.01))
"""


@pytest.fixture(autouse=True)
def activated_environment(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def code_blocks(page, languages="sh|yaml|python|textproto"):
    """The language and the text of each block."""
    return re.findall(rf"(?ms)^```({languages})\n(.*?)^```", page.read_text())


def file_name_of(text):
    """The file that a block stands for, which a comment in its first line names."""
    comment = re.match(r"# (\S+)\n", text)
    return comment[1] if comment else None


def run_block(language, text):
    """Runs a shell or Python block, and gives all that it printed."""
    arguments = ["bash", "-ec", text] if language == "sh" else [sys.executable, "-c", text]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and code_blocks(page)],
    ids=lambda page: page.name,
)
def test_the_examples_run(write, page):
    _, first_space_file = code_blocks(README, "yaml")[0]
    write("space.yaml", first_space_file)
    write("pipeline.config", PIPELINE)
    write("train.py", TRAINER)
    write("solver.prototxt", "base_lr: 0.01\nmomentum: 0.9\nmax_iter: 100\n")
    write("clicks.csv", "shop,clicked\n" + "".join(f"s{i % 7},{i % 2}\n" for i in range(100)))
    for language, text in code_blocks(page):
        file_name = file_name_of(text)
        if file_name:
            write(file_name, text)
        if language == "yaml":
            assert "Baseline" in cli("check", file_name).stdout
        elif language == "textproto":
            assert hpo.parse(text, "keras")
        elif not file_name and not text.startswith("make"):
            run_block(language, text)


@pytest.fixture
def git_user(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "A Reader")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "reader@example.com")


def test_the_scheduled_job_asks_for_one_review_for_each_real_gain(write, git_user):
    _, space_file = code_blocks(README, "yaml")[0]
    write("space.yaml", space_file.replace("trials: 20", "trials: 10"))
    write("pipeline.config", PIPELINE)
    write("train.py", TRAINER + "open('data.csv').read()")
    write(".gitignore", "studies\nverdict.txt\ndata.csv\nremote.git")
    write("data.csv", "the first week")
    [(_, script)] = code_blocks(ROOT / "docs/retuning.md", "bash")
    write("retune.sh", script)
    run_block("sh", "git init -qb main; git add .; git commit -qm Start")
    run_block("sh", "git init -q --bare remote.git; git remote add origin remote.git")

    def branches_after_the_job():
        printed = run_block("sh", "bash retune.sh")
        return printed, re.findall(r"retune-\w+", run_block("sh", "git ls-remote origin"))

    _, [branch] = branches_after_the_job()
    assert "improved: trial" in run_block("sh", f"git log -1 {branch}")
    assert run_block("sh", f"git diff --name-only main {branch}") == "pipeline.config\n"
    assert Path("pipeline.config").read_text() == PIPELINE
    assert branches_after_the_job()[1] == [branch]

    write("train.py", "print('auc = 0.9')")
    write("data.csv", "the second week")
    printed, branches = branches_after_the_job()
    assert ("Nothing beats the config" in printed, branches) == (True, [branch])


def test_the_tutorial_ends_with_a_merged_diff(write, monkeypatch, git_user):
    monkeypatch.setenv("OPT_HPO", str(ROOT))
    printed = []
    for language, text in code_blocks(TUTORIAL, "sh|yaml"):
        if language == "yaml":
            write(file_name_of(text), text)
        else:
            printed.append(run_block(language, text))

    # What the search finds may differ from one machine to the next. All else is as the page shows.
    shown = [text for _, text in code_blocks(TUTORIAL, "text")]
    for real, quoted in zip(printed, shown, strict=True):
        if not re.search(r"trial  state|improved: trial|loss = ", quoted):
            assert real == quoted
    assert any("improved: trial" in output for output in printed)
    merged = run_block("sh", "git show main:digits_numpy.config")
    assert merged == Path("studies/space/best.config").read_text()
    assert merged != (ROOT / "search_spaces/digits_numpy.config").read_text()
    assert run_block("sh", "git status --short") == ""


def test_the_messages_in_troubleshooting_are_real():
    strings = []
    for path in (ROOT / "hpo").rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        strings += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    all_strings = "\n".join(strings)
    messages = re.findall(r"(?m)^\| `(.+?)`", (ROOT / "docs/troubleshooting.md").read_text())
    fixed_parts = [part.strip() for message in messages for part in message.split("...")]
    assert messages
    assert [part for part in fixed_parts if part not in all_strings] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
