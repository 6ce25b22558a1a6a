"""No command loses what a user wrote, writes over an input or a design, or leaves a folder of mixed files."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import estigen
from estigen.building.export import exports
from tests.helpers import QUICK, written

BUILD = ("build", "tank.toml", "-o", "out")
DISCOVER = ("discover", "decay.csv", "--fields", "u", "-o")
SWEEP = ("sweep", "tank.toml", "--vary", "noise=1", "--workers", 1, "-o")
MINE = b"/* my own work */\n"
MISSING = QUICK.replace('unit = "m/s"', 'require = { metric = "max", limit = 1e-9 }')


def files_in(folder):
    paths = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def edited(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(MINE)
    return path.read_bytes()


@pytest.fixture(autouse=True)
def decay(here):
    time = np.linspace(0, 5, 300)
    measured = np.exp(-time) + np.random.default_rng(0).normal(0, 1e-3, 300)
    np.savetxt(here / "decay.csv", np.column_stack([time, measured]), delimiter=",", header="t,u", comments="")


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (BUILD, "out/tank.c"),
        (BUILD, "out/report.html"),
        (("build", "tank.toml", "-o", "new"), "new/tank.h"),
        ((*BUILD, "--junit", "main.c"), "main.c"),
        (("export", "out", "--a2l"), "out/calibration/tank_calibration.c"),
        (("export", "tank.toml", "--model"), "tank_model.c"),
        (("run", "out", "log.csv", "-o", "notes.csv"), "notes.csv"),
        (("simulate", "tank.toml", "-o", "log.csv"), "log.csv"),
        ((*DISCOVER, "found"), "found/plant.toml"),
        ((*SWEEP, "grid"), "grid/sweep.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_users_file_is_kept_and_the_commands_own_are_replaced(here, command, arguments, name):
    mine = edited(here / name)
    status, printed = command(*arguments)
    (kept,) = (path for path, content in files_in(here).items() if content == mine)
    assert status == 0, printed
    assert kept != name
    assert str(Path(*Path(kept).parts[: Path(kept).parts.index("kept-1") + 1])) in printed
    before = files_in(here)
    written(here, "seed = 5" + QUICK)
    assert command(*arguments)[0] == 0
    assert files_in(here).keys() - before.keys() <= {path for path in files_in(here) if "/cells/" in path}


def test_a_failed_build_keeps_edits_of_an_earlier_failure(here, command):
    written(here, MISSING)
    mine = edited(here / "out/failed/tank.c")
    assert command(*BUILD)[0] == 1
    assert mine in files_in("out/failed").values()


def test_each_edit_is_kept_and_recording_a_core_does_not_hide_one(here, command):
    first = edited(here / "out/tank.c")
    estigen.build("tank.toml", "out")
    second = edited(here / "out/report.html")
    assert command("verify", "out", "--target", "rv32")[0] == 0
    estigen.build("tank.toml", "out")
    kept = {name: content for name, content in files_in("out").items() if "/" in name}
    assert kept.keys() == {"kept-1/tank.c", "kept-2/report.html"}
    assert kept["kept-1/tank.c"] == first
    assert kept["kept-2/report.html"].endswith(second[-100:])


def test_another_design_is_kept_whole(here, command):
    assert command("export", "out", "--a2l")[0] == 0
    before = files_in("out")
    written(here, QUICK.replace('"tank"', '"basin"'))
    status, printed = command(*BUILD)
    assert (status, files_in("out/kept-1")) == (0, before)
    assert "kept-1" in printed
    assert not (here / "out/calibration").exists()


def test_a_folder_without_a_ledger_is_rebuilt_and_only_what_differs_is_kept(here, command):
    for hidden in (here / "out").glob(".*"):
        hidden.unlink()
    before, mine = files_in("out"), edited(here / "out/tank.c")
    assert command(*BUILD)[0] == 0
    assert files_in("out") == before | {"kept-1/tank.c": mine}


def test_exports_go_with_the_design_that_they_came_from(here, command):
    built = set(files_in("out"))
    assert command("export", "out", "--fmu", "--a2l", "--firmware", "--model")[0] == 0
    mine = edited(here / "out/calibration/tank_calibration.c")
    edited(here / "out/firmware/my_port.c")
    exported = files_in("out")
    assert command(*BUILD)[0] == 0
    assert files_in("out") == exported
    written(here, "seed = 5" + QUICK)
    assert "Export them again" in command(*BUILD)[1]
    assert set(files_in("out")) == built | {"firmware/my_port.c", "kept-1/calibration/tank_calibration.c"}
    assert mine in files_in("out").values()


def test_a_model_goes_with_the_discovery_that_it_came_from(here, command):
    assert command(*DISCOVER, "found")[0] == command("export", "found", "--model")[0] == 0
    Path("decay.csv").write_text("".join(Path("decay.csv").read_text().splitlines(keepends=True)[:250]))
    assert command(*DISCOVER, "found")[0] == 0
    assert set(files_in("found")) == {"equations.json", "plant.toml", "report.html"}


@pytest.mark.parametrize(
    "arguments",
    [
        (*BUILD, "--junit", "out/design.json"),
        ("build", "tank.toml", "-o", "new", "--junit", "new/tank.c"),
        ("build", "tank.toml", "-o", "new", "--junit", "out/metrics.json"),
        ("build", "tank.toml", "-o", "new", "--junit", "new"),
        ("build", "mapped.toml", "-o", "new", "--junit", "gain.csv"),
        ("build", "report.html", "-o", "."),
        ("run", "out", "log.csv", "-o", "out/verification.npz"),
        ("run", "out", "log.csv", "-o", "link.csv"),
        ("simulate", "tank.toml", "-o", "out/calibration/tank.a2l"),
        (*DISCOVER, "out"),
        (*SWEEP, "out"),
        ("sweep", "report.html", *SWEEP[2:], "."),
    ],
    ids=lambda arguments: " ".join(map(str, arguments)),
)
def test_no_output_lands_on_an_input_or_a_design(here, command, arguments):
    written(here, QUICK, "report.html")
    written(here, "x,gain\n0,1\n1,2\n", "gain.csv")
    written(here, QUICK + '[tables]\ngain = { file = "gain.csv" }\n', "mapped.toml")
    (here / "link.csv").symlink_to("out/report.html")
    before = files_in(here)
    status, printed = command(*arguments)
    assert (status, files_in(here)) == (2, before)
    assert "would overwrite" in printed


def test_init_leaves_a_link_alone(here, command):
    (here / "valve.toml").symlink_to("not/mounted.toml")
    assert command("init", "valve")[0] == 2
    assert (here / "valve.toml").is_symlink()


def test_an_export_of_a_design_that_was_replaced_meanwhile_is_not_written(here, command, monkeypatch):
    a2l_file = exports.a2l_file

    def overtaken(program):
        estigen.build(written(here, "seed = 5" + QUICK), "out")
        return a2l_file(program)

    monkeypatch.setattr(exports, "a2l_file", overtaken)
    assert command("export", "out", "--a2l")[0] == 1
    assert not (here / "out/calibration").exists()


WRITER = """
import os, sys, time
from pathlib import Path
from estigen.output import write_files

def slowly(source, destination, replace=os.replace):
    time.sleep(0.001)
    replace(source, destination)

os.replace = slowly
for folder in sys.stdin:
    write_files(Path(folder.strip()), dict.fromkeys("abcdefg", sys.argv[1].encode()))
    print(flush=True)
"""


def test_writers_that_coincide_never_mix_a_folder(here):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        subprocess.Popen([sys.executable, "-c", WRITER, "first"], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", WRITER, "second"], **pipes) as second,
    ):
        for turn in range(20):
            for writer in (first, second):
                writer.stdin.write(b"both\n")
            assert first.stdout.readline() == second.stdout.readline() == b"\n", turn
            assert files_in("both") in [dict.fromkeys("abcdefg", text) for text in (b"first", b"second")]


def test_no_file_is_made_inside_a_private_folder(here, monkeypatch):
    """On Windows it would keep that folder's access list."""
    replace, modes = os.replace, set()

    def watched(source, destination):
        inside = (folder for folder in Path(source).absolute().parents if folder.is_relative_to(here / "new"))
        modes.update(stat.S_IMODE(folder.stat().st_mode) for folder in inside)
        replace(source, destination)

    monkeypatch.setattr(os, "replace", watched)
    estigen.build("tank.toml", "new")
    assert modes == {stat.S_IMODE((here / "new").stat().st_mode)}


def test_a_copied_folder_is_rebuilt_without_a_word(here, command):
    names = set(files_in(shutil.copytree("out", "copy", copy_function=shutil.copyfile)))
    written(here, "seed = 5" + QUICK)
    assert "warning" not in command("build", "tank.toml", "-o", "copy")[1]
    assert set(files_in("copy")) == names
