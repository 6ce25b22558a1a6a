"""cppcheck's MISRA addon and Frama-C's Eva on the examples, and on fixed-point builds."""

import re
import subprocess

import pytest

import estigen
from tests.ecu.helpers import EXAMPLES, FILES, edited, needs
from tests.helpers import ROOT

# One step from any bits in the state and the sensors covers every history.
ANY_CALL = """
#include "NAME.h"
volatile NAME_state any_state;
volatile NAME_sensors any_sensors;
int main(void) {
    NAME_state state;
    NAME_sensors sensors = any_sensors;
    NAME_estimates estimates;
    NAME_init(&state);
    state = any_state;
    NAME_step(&state, &sensors, &estimates);
#ifdef LAYOUT
    static volatile NAME_record any_record;
    static volatile float any_seconds;
    NAME_record record;
    NAME_save(&state, &record);
    record = any_record;
    NAME_restore(&state, &record, any_seconds);
#endif
    return 0;
}
"""


def run_in(folder, files, *command):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def undeclared_findings(folder, name, files):
    options = ["--addon=misra", "--enable=style", "--std=c99", "--platform=arm32-wchar_t4", "--template={id} {line}"]
    findings = run_in(folder, files, "cppcheck", "--quiet", *options, f"{name}.c").splitlines()
    declared = re.findall(r"^\| (\d+\.\d+) \|", (ROOT / "docs/ecu.md").read_text("utf-8"), flags=re.MULTILINE)
    return [finding for finding in findings if finding.split()[0].removeprefix("misra-c2012-") not in declared]


def alarms(folder, name, files):
    driver = ANY_CALL.replace("NAME", name).replace("LAYOUT", f"{name.upper()}_RECORD_LAYOUT")
    options = ["-machdep", "x86_32", "-warn-special-float", "none", "-no-warn-invalid-bool", "-eva-no-print"]
    # Every loop has a fixed length. Unrolled, it shows each array written in full and each search within its axis.
    options += [
        "-warn-signed-downcast",
        "-eva-min-loop-unroll",
        "4096",
        "-eva-domains",
        "equality",
        "-eva-no-show-progress",
    ]
    sources = [folder / "main.c", folder / f"{name}.c"]
    printed = run_in(folder, {**files, "main.c": driver.encode()}, "frama-c", "-eva", *options, *sources)
    found = re.findall(r"\[eva:alarm\] (.*\n.*)", printed)
    assert found or re.search(r"\b0 alarms generated", printed), printed
    assert found or "NON TERMINATING" not in printed
    return found


@needs("cppcheck")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_has_no_misra_finding_but_the_declared_deviations(example, tmp_path):
    design = estigen.load(example)
    assert undeclared_findings(tmp_path, design.spec.name, design.generated()) == []


@needs("frama-c")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_has_no_bad_access_or_overflow(example, tmp_path):
    design = estigen.load(example)
    assert alarms(tmp_path, design.spec.name, design.generated()) == []


@needs("cppcheck")
def test_fixed_point_has_no_misra_finding_but_the_declared_deviations(fixed_design, tmp_path):
    assert undeclared_findings(tmp_path, "tank", fixed_design.files()) == []


@needs("frama-c")
def test_fixed_point_has_no_bad_access_or_overflow(fixed_design, tmp_path):
    assert alarms(tmp_path, "tank", fixed_design.files()) == []


@needs("cppcheck")
def test_cppcheck_finds_a_planted_violation(tmp_path):
    files = edited(FILES, "toy.c", "return status;", "if (status) return 1U;\n return status;")
    assert "misra-c2012-14.4" in " ".join(undeclared_findings(tmp_path, "toy", files))


@needs("frama-c")
@pytest.mark.parametrize(
    ("statement", "alarm"),
    [("state->past[15U + status] = 0;", "out of bounds"), ("status = INT32_MAX + (int)status;", "overflow")],
)
def test_eva_finds_a_planted_fault(statement, alarm, tmp_path):
    start = "toy_status status = TOY_VALID;"
    files = edited(FILES, "toy.c", start, f"{start} status = sensors->a > 0; {statement}")
    assert alarm in " ".join(alarms(tmp_path, "toy", files))
