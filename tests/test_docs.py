"""Runs the commands and the code that the docs show, page by page."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The README's own installation and test commands are what runs this.
NOT_RERUN = re.compile(r"^(python3? -m venv|source |pip |pytest\b(?!.*examples)|python -m benchmarks).*$", re.MULTILINE)


def script_for(language, text):
    """One block as Python, so that a page's blocks run in order in one process and share their names."""
    if language == "sh":
        return f"__import__('subprocess').run(['bash', '-ec', {NOT_RERUN.sub('', text)!r}], check=True)"
    if language == "toml":
        tomllib.loads(text)
    if language != "python" and (named := re.match(r"(?:#|/\*) (\w+\.(?:toml|c))\b", text)):
        return f"__import__('pathlib').Path({named[1]!r}).write_text({text!r}, encoding='utf-8')"
    return text if language == "python" else ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_what_a_page_shows_runs(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = "\n".join(script_for(*block) for block in BLOCK.findall(page.read_text(encoding="utf-8")))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [link for link in links if not (page.parent / link).exists()] == []
