import io
import re
import subprocess
import zipfile
from dataclasses import replace

import fmpy
import numpy as np
import pytest
from fmpy.build import build_platform_binary
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu

import estigen
from estigen.building.verification import read_stimulus
from estigen.codegen.c.a2l import a2l_file
from estigen.codegen.c.files import c_files
from estigen.codegen.emit import emit
from estigen.codegen.passes.optimiser import optimise
from estigen.hil.compiler import compile_c
from estigen.hil.emulated import EmulatedRunner
from estigen.hil.errors import RunnerError
from estigen.hil.fmu import FMI_VERSIONS, fmu_file, simulate_fmu
from estigen.hil.host import HostRunner
from tests.codegen.helpers import everything, inputs_for_everything
from tests.ecu.helpers import FILES, PROGRAM, TOY, needs

AWKWARD = 'a "quoted" <b> & \\ */ /end MODULE\n\x01 °C \\'


def a2ltool(*arguments):
    done = subprocess.run(["a2ltool", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def with_awkward_text(program):
    text = {"unit": AWKWARD, "description": AWKWARD}
    return replace(
        program,
        inputs=tuple(replace(port, **text) for port in program.inputs),
        notes=(AWKWARD,),
    )


def addresses(a2l, runner, folder):
    """Of each calibration value, as a2ltool finds them in the runner's image."""
    (folder / "image.elf").write_bytes(runner.machine.image.elf)
    a2ltool(
        a2l,
        "--elffile",
        folder / "image.elf",
        "--update",
        "ADDRESSES",
        "--update-mode",
        "STRICT",
        "-o",
        folder / "placed.a2l",
    )
    blocks = [block.split() for block in (folder / "placed.a2l").read_text("utf-8").split("/begin ")]
    return {
        words[1]: next(int(word, 16) for word in words if word.startswith("0x"))
        for words in blocks
        if words[:1] in (["CHARACTERISTIC"], ["AXIS_PTS"])
    }


@needs("a2ltool")
def test_changing_a_value_in_the_image_changes_the_estimate(tank, command, tmp_path):
    assert command("export", tank, "--a2l")[0] == 0
    a2ltool(tank / "calibration/tank.a2l", "--check", "--strict")
    design, inputs = estigen.load(tank), read_stimulus(tank).sensors[:200]
    # The fallbacks act when the first values are lost, and the recovery after an excursion.
    inputs[0], inputs[150, 0] = np.nan, 5.0
    files = {path.name: path.read_bytes() for path in (tank / "calibration").iterdir()}
    runner = EmulatedRunner(design.program, files, "cortex-m4f")
    places, before = addresses(tank / "calibration/tank.a2l", runner, tmp_path), runner.run(inputs)
    assert np.array_equal(
        before.outputs, EmulatedRunner(design.program, design.files(), "cortex-m4f").run(inputs).outputs
    )
    assert {"tank_gauge_envelope", "tank_outflow_bounds"} < set(places)
    for name, address in places.items():
        original = bytes(runner.machine.read(address, 4))
        kind = np.int32 if name in ("tank_warm_up", "tank_recovery") else np.float32
        runner.machine.write(address, kind(np.frombuffer(original, kind)[0] + 1e3).tobytes())
        after = runner.run(inputs)
        assert (after.outputs != before.outputs).any() or (after.status != before.status).any(), name
        runner.machine.write(address, original)


@needs("a2ltool")
@pytest.mark.parametrize("arithmetic", ["float32", "float64"])
def test_scalars_curves_and_maps_are_described_whatever_their_text(arithmetic, tmp_path):
    program = with_awkward_text(everything(arithmetic, about=AWKWARD))
    a2l = tmp_path / "every.a2l"
    a2l.write_bytes(a2l_file(optimise(program)))
    a2ltool(a2l, "--check", "--strict")
    runner = EmulatedRunner(program, c_files(optimise(program), calibratable=True), "cortex-r5")
    places, inputs = addresses(a2l, runner, tmp_path), inputs_for_everything(1)
    assert {"every_gain", "every_curve", "every_curve_x", "every_surface", "every_surface_y"} < set(places)
    inputs[0, 0] = 0.0  # Where the curve is 3.7.
    before = runner.run(inputs).outputs[0, 2]
    runner.machine.write(places["every_gain"], runner.dtype(1.5).tobytes())
    assert runner.run(inputs).outputs[0, 2] - before == pytest.approx(3.7, rel=1e-5)


def test_each_value_lies_well_within_limits_of_its_size_and_its_format_shows_it():
    program = everything(gain=2.5e-11)
    sizes = {"every_gain": 2.5e-11, "every_curve": 4.2, "every_curve_x": 2.0}
    blocks = {block.split()[1]: block for block in re.split(r"\n    /begin ", a2l_file(optimise(program)).decode())}
    for name, size in sizes.items():
        low, high = map(float, re.search(r"NO_COMPU_METHOD.* (\S+) (\S+)\n", blocks[name]).groups())
        assert -high <= low <= 0
        assert (low < 0) == (name == "every_curve_x")
        assert 10 * size <= high <= 100 * size
        decimals = re.search(r'FORMAT "%\d+\.(\d+)"', blocks[name])[1]
        assert float(f"{size * 1.00001:.{decimals}f}") == pytest.approx(size * 1.00001, rel=1e-6, abs=0)


def test_fixed_point_has_no_calibration_and_nothing_is_written(fixed_tank, command):
    before = set(fixed_tank.iterdir())
    status, printed = command("export", fixed_tank, "--a2l", "--fmu")
    assert (status, set(fixed_tank.iterdir())) == (2, before)
    assert "cannot be calibrated" in printed


@pytest.mark.parametrize("folder", ["tank", "fixed_tank"])
def test_fmpy_validates_both_fmus_and_simulates_them_to_the_numbers_of_the_c(folder, request, command):
    folder = request.getfixturevalue(folder)
    assert command("export", folder, "--fmu")[0] == 0
    design, sensors = estigen.load(folder), read_stimulus(folder).sensors[:150].astype(np.float32).astype(float)
    with HostRunner(design.program, design.files()) as host:
        expected = host.run(sensors)
    signals = np.rec.fromarrays([0.1 * np.arange(150), *sensors.T], names="time,sensors.gauge,sensors.pump")
    for version in FMI_VERSIONS:
        path = str(folder / f"tank_fmi{version}.fmu")
        assert validate_fmu(path) == []
        result = fmpy.simulate_fmu(path, stop_time=15.0, output_interval=0.1, input=signals)
        assert np.array_equal(result["estimates.outflow"][1:151], expected.outputs[:, 0])
        assert result["status"][:151].tolist() == [1, *expected.status]


def test_c_that_fails_verification_is_not_exported(tank, command):
    source = tank / "tank.c"
    source.write_text(source.read_text().replace("return status;", "return 0U * status;"))
    assert command("export", tank, "--fmu")[0] == 1
    assert not list(tank.glob("*.fmu"))
    assert command("export", tank)[0] == 2


@pytest.mark.parametrize("version", FMI_VERSIONS)
def test_flags_arrays_doubles_and_awkward_text_pass_through(version):
    program, inputs = with_awkward_text(everything("float64", cells=4)), inputs_for_everything(20, cells=4)
    inputs[3, 0] = np.nan
    files = emit(program)
    with HostRunner(program, files) as host:
        expected = host.run(inputs)
    found = simulate_fmu(fmu_file(program, files, 0.01, version), inputs)
    assert np.array_equal(found, np.column_stack([expected.outputs, expected.status]))


@pytest.mark.parametrize("version", FMI_VERSIONS)
def test_an_fmu_rebuilt_from_its_sources_keeps_its_own_clock_and_can_go_back(version, tmp_path):
    fmu = fmu_file(PROGRAM, FILES, 0.001, version)
    assert fmu == fmu_file(PROGRAM, FILES, 0.001, version)
    zipfile.ZipFile(io.BytesIO(fmu)).extractall(tmp_path)
    (binary,) = tmp_path.glob("binaries/*/*")
    binary.unlink()
    sources = {path.name: path.read_bytes() for path in (tmp_path / "sources").iterdir()}
    flags = ["-shared", "-fPIC", f"-DFMI{version}_OVERRIDE_FUNCTION_PREFIX", f"-I{fmpy.__path__[0]}/c-code"]
    compile_c(binary.parent, sources, binary.name, flags)
    model = fmpy.instantiate_fmu(str(tmp_path), fmpy.read_model_description(str(tmp_path)))
    if version == 2:
        model.setupExperiment(startTime=5.0)
        model.enterInitializationMode()
        put, get, save, restore = model.setReal, model.getReal, model.getFMUstate, model.setFMUstate
    else:
        model.enterInitializationMode(startTime=5.0)
        put, get, save, restore = model.setFloat64, model.getFloat64, model.getFMUState, model.setFMUState
    model.exitInitializationMode()
    put([0, 1], [0.5, 2.0])
    saved, expected = save(), TOY.run(np.tile([0.5, 2.0], (12, 1)), np.array([0, 12])).estimates[-1, 0]
    for steps in (1, 5, 12, 120):
        restore(saved)
        for step in range(steps):
            model.doStep(5.0 + step * (0.012 / steps), 0.012 / steps)
        assert get([2]) == pytest.approx([expected], rel=1e-6)
    with pytest.raises(FMICallException):
        put([99], [0.0])
    model.freeInstance()


@pytest.fixture(scope="module", params=FMI_VERSIONS)
def toy_fmu(request):
    return request.param, zipfile.ZipFile(io.BytesIO(fmu_file(PROGRAM, FILES, 0.001, request.param)))


@needs("cmake")
def test_fmpy_builds_the_sources_into_an_fmu_that_loads(toy_fmu, tmp_path):
    toy_fmu[1].extractall(tmp_path, [name for name in toy_fmu[1].namelist() if not name.startswith("binaries")])
    build_platform_binary(tmp_path)
    assert fmpy.simulate_fmu(str(tmp_path), stop_time=0.02)["estimates.y"][-1] == 0.25


def test_the_sources_have_the_function_prefix_and_refuse_unsafe_math(toy_fmu, tmp_path):
    version, archive = toy_fmu
    sources = {name: archive.read(f"sources/{name}") for name in ("toy.h", f"toy_fmi{version}.c")}
    flags = ["-E", "-dM", f"-I{fmpy.__path__[0]}/c-code"]
    assert f"#define FMI{version}_FUNCTION_PREFIX toy_" in compile_c(tmp_path, sources, "macros.i", flags).read_text()
    with pytest.raises(RunnerError, match="rely on NaN"):
        compile_c(tmp_path, sources, "macros.i", [*flags, "-ffast-math"])


def test_everyone_may_read_the_files_of_an_fmu(toy_fmu):
    assert {entry.external_attr >> 16 & 0o777 for entry in toy_fmu[1].infolist()} == {0o644, 0o755}


def test_an_fmu_logs_why_a_call_failed(toy_fmu, tmp_path, capfd):
    version, archive = toy_fmu
    archive.extractall(tmp_path)
    description = fmpy.read_model_description(str(tmp_path))
    model = fmpy.instantiate_fmu(str(tmp_path), description, debug_logging=True)
    for call, cause in (
        (lambda: model.doStep(0.0, -1.0), "must not be negative"),
        (lambda: model.getBoolean([0]), "value reference"),
        (lambda: model.getString([0]), f"does not offer fmi{version}GetString"),
    ):
        with pytest.raises(FMICallException):
            call()
        assert cause in capfd.readouterr().out
    model.freeInstance()
    description.guid = "another"
    with pytest.raises(Exception, match="instantiate"):
        fmpy.instantiate_fmu(str(tmp_path), description, debug_logging=True)
    assert "is not this binary's" in capfd.readouterr().out
