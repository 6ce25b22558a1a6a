"""What the computer or a spec's text does not allow is refused before the work starts, and the cause is named."""

import os
import shutil
import subprocess
import sys

import pytest

import estigen
from tests.helpers import QUICK, ROOT, written

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets limits as Linux does")

ESTIGEN = (sys.executable, "-m", "estigen")
# Permission bits bind root too, once it has given up the right to override them.
BOUND = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-all") if os.geteuid() == 0 else ()
# The work would end with a message of its own, so a message about the output shows that it came first.
DOOMED = QUICK.replace('"inflow - leak*level"', '"1 + 100*level^2"')


def run(*command, **environment):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=os.environ | environment)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "build tank.toml -o closed/out",
        "build tank.toml -o new --junit closed/junit.xml",
        "simulate tank.toml -o closed/runs.csv",
        "run out absent.csv -o closed/estimates.csv",
        "discover absent.csv --fields u -o closed",
    ],
)
def test_a_read_only_folder_is_refused_first(here, arguments):
    written(here, DOOMED)
    (here / "closed").mkdir(0o555)
    status, printed = run(*BOUND, *ESTIGEN, *arguments.split())
    assert status == 2
    assert printed.startswith("error: closed")
    assert "cannot write there (Permission denied)" in printed


def test_a_disk_that_fills_up_is_named(here, command):
    status, printed = command("simulate", "tank.toml", "-o", "/dev/full")
    assert status == 2
    assert "/dev/full: the disk is full" in printed


def test_a_full_disk_is_refused_first(here):
    written(here, DOOMED)
    (here / "small").mkdir()
    on_small_disk = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16k none small && exec "$@"', "sh")
    if run(*on_small_disk, "true")[0]:
        pytest.skip("needs the right to mount")
    status, printed = run(*on_small_disk, *ESTIGEN, "build", "tank.toml", "-o", "small/out")
    assert (status, printed) == (2, "error: small/out: the disk is full. Free some space, or write elsewhere.\n")


def test_a_read_only_installation_with_a_read_only_home_runs_and_verifies(here):
    for part in reversed(estigen.__path__):
        shutil.copytree(part, here / "site/estigen", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    (here / "home").mkdir()
    for folder in (here / "home", here / "out", *(here / "site").glob("**/")):
        folder.chmod(0o555)
    places = {"PYTHONPATH": str(here / "site"), "HOME": str(here / "home"), "XDG_CACHE_HOME": str(here / "home/.cache")}
    status, printed = run(*BOUND, *ESTIGEN, "verify", "out", "--target", "cortex-m4f", **places)
    assert status == 0, printed
    assert "was not added to the report" in printed


@pytest.mark.parametrize("arguments", ["build tank.toml -o new", "simulate tank.toml -o new"])
def test_scenarios_that_do_not_fit_in_memory_are_refused(here, arguments):
    written(here, QUICK.replace("duration = 20", "duration = 790").replace("count = 40", "count = 10000"))
    status, printed = run("prlimit", "--as=3000000000", *ESTIGEN, *arguments.split())
    assert status == 2
    assert "GB of memory" in printed
    assert "Lower count or duration" in printed


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread")], ids=repr)
def test_memory_that_runs_out_later_is_named(here, command, monkeypatch, error):
    def exhausted(*_):
        raise error

    monkeypatch.setattr("estigen.formats.read.read_log", exhausted)
    status, printed = command("inspect", "log.csv")
    assert status == 2
    assert printed.startswith("error: the memory ran out")


def test_exports_that_cannot_all_be_made_write_nothing(here, command):
    shutil.copytree(ROOT / "tests/stored/version1/logs_filters", "logged")
    assert "no model to export" in command("export", "logged", "--a2l", "--model")[1]
    assert not (here / "logged/calibration").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (QUICK + "#" * 2_000_000, "past the limit of 2,000,000 bytes"),
        (QUICK + '[logs]\ntest = "C:\\data\\run1.csv"', "forward slashes, or in single quotes"),
        (QUICK + '[logs]\ntest = "C:\\Users\\run1.csv"', "forward slashes, or in single quotes"),
        (QUICK + '[logs]\ntest = "logs\\test.csv"', "logs.test: .*forward slashes, or in single quotes"),
        (QUICK + '[tables]\ngain = { file = "maps\\new.csv" }', "tables.gain.file: .*forward slashes"),
        (QUICK + "[logs]\ntest = 'C:\\data\\run1.csv'", "logs.test: .*Windows path.*forward slashes"),
        (QUICK + "[tables]\ngain = { file = 'maps\\new.csv' }", "tables.gain.file: .*Windows path"),
        ("seed = " + "9" * 5000 + QUICK, "too many digits"),
    ],
    ids=["size", "unknown escape", "hex escape", "tab", "line feed", "log on Windows", "table on Windows", "digits"],
)
def test_a_spec_that_cannot_be_read_has_its_own_cause(tmp_path, text, cause):
    with pytest.raises(estigen.InputError, match=cause):
        estigen.build(written(tmp_path, text), tmp_path / "out")
