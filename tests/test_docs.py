"""Every example in the README and the docs runs as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PIPELINE, ROOT, cli

import hpo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRAINER = """
import re, sys
print("auc =", 0.9 - abs(float(re.search(r"learning_rate(?:_base)?: ([\\d.e-]+)", open(sys.argv[2]).read())[1]) - 0.01))
"""
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    return re.findall(r"(?ms)^```(sh|yaml|python|textproto)\n(.*?)^```", page.read_text())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_the_examples_run(write, monkeypatch, page):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    write("pipeline.config", PIPELINE)
    write("train.py", TRAINER)
    write("space.yaml", examples(PAGES[0])[1][1])
    write("solver.prototxt", "base_lr: 0.01\nmomentum: 0.9\nmax_iter: 100\n")
    write("clicks.csv", "shop,clicked\n" + "".join(f"s{i % 7},{i % 2}\n" for i in range(100)))
    for language, text in examples(page):
        if name := re.match(r"# (\S+)\n", text):
            write(name[1], text)
        if language == "yaml":
            assert "Baseline" in cli("check", name[1]).stdout
        elif language == "textproto":
            assert hpo.parse(text, "keras")
        elif not name and not text.startswith("make"):
            command = ["bash", "-ec", text] if language == "sh" else [sys.executable, "-c", text]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


@every_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
