"""The manual's commands work, and its link targets exist."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from support.cli import HPCAUDIT, run_command
from support.programs import OPEN_MPI, build_program

from hpcaudit.cli.main import make_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, *languages):
    matches = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in matches if language in languages]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "sh", "python")], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name in ("app", "old", "new"):
        (tmp_path / name).symlink_to(build_program("manual_app.c", mpi=OPEN_MPI))
    env = {
        "PATH": f"{HPCAUDIT.parent}:{os.environ['PATH']}",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_pml": "ob1",
    }
    for language, text in find_code_blocks(page, "sh", "python"):
        interpreter = ("bash", "-e", "-o", "pipefail") if language == "sh" else (sys.executable,)
        assert "Traceback" not in run_command(*interpreter, "-c", text, cwd=tmp_path, env=env).stderr


@for_each_page
def test_examples_for_clusters_parse(page):
    for _, text in find_code_blocks(page, "bash"):
        assert run_command("bash", "-n", "-c", text).stderr == ""
        for command in re.findall(
            r"(?:^|\$\() *hpcaudit ((?:'[^']*'|[^)|>\n'])+)", text.replace("\\\n", ""), re.MULTILINE
        ):
            assert make_parser().parse_args(shlex.split(command, comments=True)).execute


@for_each_page
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
