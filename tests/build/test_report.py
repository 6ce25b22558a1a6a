import json
import os
import re
import shutil
import subprocess

import pytest

import estigen
from estigen.building.report.html import record_target
from tests.helpers import TANK, written

CHROMIUM = shutil.which("chromium")
HOSTILE = "<script>document.title='ran'</script> */ $x_$ & 单位"
PROBE = """<script>onload = () => { document.body.dataset.probe = [document.images.length,
  [...document.images].filter(image => image.naturalWidth > 0).length, document.scripts.length].join() }</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_browser_shows_every_picture_and_the_users_text_as_text(tmp_path):
    text = TANK.replace('"m/s"', f'"{HOSTILE}", description = "{HOSTILE}"') + '[design]\nmethod = "filters"'
    report = (estigen.build(written(tmp_path, text), tmp_path / "out").folder / "report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)', report)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    probed = written(tmp_path, report + PROBE, "probed.html")
    page = subprocess.run(
        [CHROMIUM, *flags, "--dump-dom", probed.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert 'data-probe="2,2,1"' in page
    assert "<title>tank: estimator report</title>" in page
    assert "&lt;script&gt;document.title='ran'&lt;/script&gt; */ $x_$ &amp; 单位" in page
    assert page.index("Passed.") < page.index("Estimate against truth") < page.index("RAM for the state")


def test_results_on_cores_add_up_in_the_metrics_and_the_report(tank, tmp_path):
    folder = shutil.copytree(tank.folder, tmp_path / "out")
    record_target(folder, "rv32", {"passed": True, "instructions_typical": 4321})
    record_target(folder, "board", {"passed": False, "cycles_typical": None})
    report = (folder / "report.html").read_text()
    assert list(json.loads((folder / "metrics.json").read_bytes())["cores"]) == ["rv32", "board"]
    assert report.count("<td>4,321</td>") == report.count("<td>board</td>") == 1
