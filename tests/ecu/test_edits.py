"""`estigen verify` on files that were changed after the build."""

import re

import pytest


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text("utf-8"), count=1)
    assert count
    path.write_text(text, "utf-8")


@pytest.mark.parametrize(
    ("macro", "value", "options"),
    [
        ("TANK_SAMPLE_TIME", "(0.1F * 2.0F)", []),
        ("TANK_SAMPLE_TIME", "0.2F", ["--target", "cortex-m4f"]),
        ("TANK_TARGET_outflow_ERROR_BOUND", "TANK_SAMPLE_TIME", []),
        ("TANK_SENSOR_COUNT", "3U", []),
    ],
)
def test_a_macro_with_another_value_fails(macro, value, options, tank, command):
    edit(tank / "tank.h", rf"#define {macro} \S+", f"#define {macro} {value}")
    status, printed = command("verify", tank, *options)
    assert status == 1
    assert f"{macro} is " in printed


def test_a_macro_that_is_only_spelt_otherwise_passes(tank, command):
    edit(tank / "tank.h", r"#define TANK_SAMPLE_TIME \S+", "#define TANK_SAMPLE_TIME (1.0F / 10.0F)")
    status, printed = command("verify", tank)
    assert status == 0
    assert "tank.h differs from what the design generates" in printed


def test_an_edit_that_no_check_sees_is_named_and_line_endings_are_not(tank, command):
    source = tank / "tank.c"
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    assert "differs" not in command("verify", tank)[1]
    edit(source, "return status;", "return (sensors->pump == 0.4321F) ? 0U : status;")
    line = 1 + source.read_text("utf-8").split("0.4321F")[0].count("\n")
    assert f"tank.c differs from what the design generates, first in line {line}." in command("verify", tank)[1]
