import json
import sys

import numpy as np
import pytest

from estigen.building.verification.targets import verify_on_core
from estigen.codegen.emit import emit
from estigen.commands.verify import Platform
from estigen.hil.cores import CORES
from estigen.hil.emulated import EmulatedRunner
from estigen.hil.errors import RunnerError
from estigen.hil.host import HostRunner
from tests.codegen.helpers import everything, inputs_for_everything
from tests.ecu.helpers import FILES, PROGRAM, TOY, edited

START = "toy_status status = TOY_VALID;"
ROW, STATE = np.ones((1, 2)), np.zeros((1, 10))


def with_statement(statement):
    return edited(FILES, "toy.c", START, f"{START} {statement}")


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("arithmetic", ["float32", "float64"])
def test_every_kind_of_stage_gives_the_bits_of_the_host(core, arithmetic):
    program, inputs, edges = everything(arithmetic), inputs_for_everything(20), [0, 12, 20]
    inputs[5, 0], inputs[7, 1] = np.nan, 1e-42
    files = emit(program)
    with HostRunner(program, files) as host:
        expected = host.run(inputs, edges, record_states=True)
    found = EmulatedRunner(program, files, core).run(inputs, edges, record_states=True)
    for part in ("outputs", "status", "state", "states"):
        assert getattr(found, part).tobytes() == getattr(expected, part).tobytes()


@pytest.mark.parametrize(
    ("core", "filler"), [("cortex-m4f", "nop.w"), ("cortex-m0", "nop"), ("cortex-r5", "nop"), ("rv32", "lui x0, 99999")]
)
def test_known_instructions_and_bytes_are_counted(core, filler):
    def footprint(repeats):
        assembly = f'__asm__ volatile(".rept {repeats}\\n {filler}\\n nop\\n .endr");'
        return EmulatedRunner(PROGRAM, with_statement(assembly), core).footprint(ROW, STATE)

    few, more = footprint(2), footprint(12)
    assert more.instructions_typical - few.instructions_typical == 20
    assert more.flash_bytes - few.flash_bytes == pytest.approx({"cortex-m0": 40, "cortex-r5": 80}.get(core, 60), abs=4)
    assert few.ram_bytes == 4 * (2 * 8 + 2 + 1)


def test_stack_that_is_reserved_but_never_written_counts():
    statement = 'char spare[1000]; __asm__ volatile("" :: "r"(spare));'
    assert (
        1000
        <= EmulatedRunner(PROGRAM, with_statement(statement), "cortex-m4f").footprint(ROW, STATE).stack_bytes
        < 1100
    )


def test_the_worst_step_is_seen_on_faulty_input_and_fusing_passes_too():
    slow = "if (sensors->a != sensors->a) for (volatile int i = 0; i < 100; i++) {}"
    result = verify_on_core(PROGRAM, with_statement(slow), TOY.run, TOY.recordings(), "cortex-m4f")
    assert result.verdict.passed
    assert result.measured["instructions_worst"] > result.measured["instructions_typical"] + 300
    assert {check.runner for check in result.verdict.checks} == {"cortex-m4f", "cortex-m4f, fused"}


def test_fusing_really_changes_bits():
    inputs = TOY.recordings().sensors
    plain, fused = (EmulatedRunner(PROGRAM, FILES, "cortex-m4f", fused).run(inputs).outputs for fused in (False, True))
    assert (plain != fused).mean() > 0.1


def test_a_last_bit_that_differs_from_the_host_fails():
    nudge = "\n#ifdef __arm__\n estimates->y *= 0.99999994F;\n#endif\n return status;"
    files = edited(FILES, "toy.c", "return status;", nudge)
    result = verify_on_core(PROGRAM, files, TOY.run, TOY.recordings(), "cortex-r5")
    assert "same bits" in {check.name for check in result.verdict.failures}
    assert result.to_json()["bit_exact"] is False


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("*(volatile int *)4 = 1;", "toy.c crashed on the cortex-m0, in toy_step"),
        ('__asm__ volatile("1: b 1b");', "toy.c hangs on the cortex-m0, in toy_step"),
        ('__asm__ volatile(".short 0xEE30, 0x0A00");', "toy.c crashed on the cortex-m0"),  # An M0 has no vadd.f32.
    ],
)
def test_a_crash_or_a_hang_is_named(statement, message):
    with pytest.raises(RunnerError, match=message):
        EmulatedRunner(PROGRAM, with_statement(statement), "cortex-m0", patience=0.3).run(ROW)


def test_the_command_offers_every_core():
    assert list(Platform) == ["host", *CORES]


def test_the_figures_reach_the_terminal_the_metrics_and_the_report(tank, command):
    status, printed = command("verify", tank, "--target", "cortex-m4f", "--target", "host")
    assert status == 0
    result = json.loads((tank / "metrics.json").read_text())["cores"]["cortex-m4f"]
    assert result["passed"]
    assert result["bit_exact"]
    assert "ONNX" in printed
    for key in ("instructions_typical", "instructions_worst", "ram_bytes", "flash_bytes"):
        assert f" {result[key]}" in printed
        assert f"<td>{result[key]:,}</td>" in (tank / "report.html").read_text()


def test_edited_c_fails_and_replaces_an_earlier_pass(tank, command):
    assert command("verify", tank, "--target", "cortex-r5")[0] == 0
    source = tank / "tank.c"
    source.write_text(source.read_text().replace("return status;", "estimates->outflow *= 1.001F; return status;"))
    for options in ([], ["--target", "cortex-r5"]):
        status, printed = command("verify", tank, *options)
        assert status == 1
        assert "outflow is" in printed
    assert not json.loads((tank / "metrics.json").read_text())["cores"]["cortex-r5"]["passed"]


def test_a_missing_extra_is_named_and_is_no_verdict(tank, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "unicorn", None)
    status, printed = command("verify", tank, "--target", "rv32")
    assert status == 2
    assert "pip install 'estigen[ecu]'" in printed
    assert not json.loads((tank / "metrics.json").read_text())["cores"]
