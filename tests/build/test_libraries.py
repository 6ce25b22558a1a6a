"""Each job that leans on a library, once. CI also runs this with the lowest versions that pyproject.toml allows."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import numpy as np
import onnxruntime
import pytest

import estigen
from tests.helpers import ROOT, estigen_command

COME_WITH = {"distributed": "dask", "pydantic-core": "pydantic"}


def succeeds(*arguments, cwd):
    done = estigen_command("--quiet", *arguments, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module) | ast.Call(ast.Name("optional"), [ast.Constant(module), _]):
                yield module


def test_what_is_imported_is_what_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][extra] for extra in ("cluster", "ecu", "fmu", "logs")]
    declared = {re.match(r"[\w-]+", line)[0].lower() for lines in (project["dependencies"], *extras) for line in lines}
    sources = [path for root in ("designer", "codegen", "hil", "templates") for path in (ROOT / root).rglob("*.py")]
    modules = {module.partition(".")[0] for path in sources for module in imports_of(path)}
    providers = packages_distributions()
    used = {providers[name][0].lower().replace("_", "-") for name in modules - sys.stdlib_module_names - {"estigen"}}
    # The compiler is run, not imported.
    assert {COME_WITH.get(name, name) for name in used} | {"ziglang"} == declared


def test_an_example_is_built_verified_exported_and_run(tmp_path):
    assert "discover" in succeeds("--help", cwd=tmp_path)
    assert "--target" in succeeds("verify", "--help", cwd=tmp_path)
    succeeds("init", "spring", cwd=tmp_path)
    succeeds("build", "spring.toml", "-o", "out", cwd=tmp_path)
    cores = [word for core in ("host", "cortex-m4f", "cortex-m0", "cortex-r5", "rv32") for word in ("--target", core)]
    assert "checks passed" in succeeds("verify", "out", *cores, cwd=tmp_path)
    succeeds("export", "out", "--fmu", "--a2l", "--firmware", "--model", cwd=tmp_path)
    succeeds("simulate", "spring.toml", "--count", 2, "-o", "log.csv", cwd=tmp_path)
    assert "1,202 samples" in succeeds("run", "out", "log.csv", "-o", "estimates.csv", cwd=tmp_path)


def test_a_wrong_option_gets_the_usage(tmp_path):
    done = estigen_command("build", "--nonsense", cwd=tmp_path)
    assert (done.returncode, done.stderr.startswith("Usage:")) == (2, True)


def test_an_equation_is_discovered(tmp_path):
    time = np.linspace(0, 20, 500)
    measured = np.exp(-0.1 * time) * np.cos(2 * time) + np.random.default_rng(0).normal(0, 0.01, 500)
    np.savez(tmp_path / "swing.npz", t=time, u=measured)
    succeeds("discover", "swing.npz", "--fields", "u", "--order", 2, "-o", "found", cwd=tmp_path)
    found = {each.term: each.value for each in estigen.load_discovery(tmp_path / "found").coefficients}
    assert found == pytest.approx({"u": -4.01, "u_t": -0.2}, rel=0.03)


@pytest.mark.parametrize("path", sorted(ROOT.glob("generated/*/*.onnx")), ids=lambda path: path.stem)
def test_a_generated_model_loads_with_default_options(path):
    assert "estimates" in [output.name for output in onnxruntime.InferenceSession(path).get_outputs()]
