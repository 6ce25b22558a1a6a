"""Instructions for whole estimators on emulated cores: the examples, the throttle beside its peers, and fixed point.

python -m benchmarks.instructions [--data DIR] [--only examples peers fixed]
"""

import argparse
import contextlib
import re
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import estigen
from benchmarks.codegen_instructions import WRAPPER
from benchmarks.codegen_polynomials import polynomial_program
from benchmarks.common import table
from estigen.building.pipeline import design_from
from estigen.building.verification.targets import verify_on_core
from estigen.codegen.emit import emit
from estigen.data.recordings import score
from estigen.data.scenarios.simulator import simulate
from estigen.hil.cores import CORES
from estigen.hil.emulated import EmulatedRunner
from estigen.hil.host import HostRunner
from estigen.spec.reader import read_document, spec_from

ROOT = Path(__file__).parents[1]
THROTTLE, LORENZ = (ROOT / "examples" / f"{name}.toml" for name in ("throttle", "lorenz"))
TRAINING_ROWS = 30_000
TIME_CONSTANTS = (8, 22, 64)
# emlearn refers to it whatever the activation, and a bare target has none.
UNUSED_TANH = "\nfloat tanhf(float x) { __builtin_trap(); }\n"


def on_core(design, runs, core, program=None):
    program = program or design.program
    result = verify_on_core(program, emit(program), design.estimator.run, runs, core)
    assert result.verdict.passed, result.verdict.summary
    return result.measured


def example_rows():
    for folder in sorted(path.parent for path in ROOT.glob("generated/*/design.json")):
        design = estigen.load(folder)
        runs = simulate(design.spec.model_copy(update={"seed": 12345}), 3).recordings
        found = {core: on_core(design, runs, core) for core in CORES}
        counts = [f"{entry['instructions_typical']:,} / {entry['instructions_worst']:,}" for entry in found.values()]
        sizes = [found["cortex-m4f"][f"{part}_bytes"] for part in ("stack", "ram", "flash")]
        yield folder.name, design.estimator.core.method, design.estimator.operations, *counts, *sizes


def built(path, folder=None, targets=None, **settings):
    """`folder` is where the spec's logs are."""
    document = read_document(path)
    document["targets"] = {name: document["targets"][name] for name in targets or document["targets"]}
    document["design"] = document.get("design", {}) | settings
    source = (folder or path.parent) / path.name
    return design_from(spec_from(document, source), source, Path("unused"))


def errors(program, runs, spec):
    with HostRunner(program, emit(program)) as runner:
        return score(runner.run(runs.sensors, runs.edges).outputs, runs, spec.target_wraps)


def peer_instructions(definitions, body, rows, expected=None):
    """The median count of a peer's C, which reads the row at `in` and must set `out` as expected."""
    program = polynomial_program(np.eye(rows.shape[1], dtype=int), np.ones(rows.shape[1]))
    body = f"const float *in = &sensors->x0; float *out = &estimates->y0; {body}"
    source = WRAPPER.format(definitions=definitions, body=body).encode()
    runner = EmulatedRunner(program, emit(program) | {"poly.c": source}, "cortex-m4f", flags=c_library_headers())
    if expected is not None:
        assert np.median(np.abs(runner.run(rows).outputs[:, 0] - expected)) < 1e-3 * np.abs(expected).max()
    return runner.footprint(rows, rows[:, :0]).instructions_typical


def c_library_headers():
    """The peers include them, and a bare target has none."""
    headers = Path(find_spec("ziglang").origin).parent / "lib/libc/include"
    emlearn = Path(find_spec("emlearn").origin).parent
    return [f"-I{folder}" for folder in (emlearn, headers / "arm-linux-musl", headers / "generic-musl")]


def casadi_row(sources):
    import casadi

    from benchmarks.families_full_filter import FullFilter

    full, test = FullFilter(sources.problem), sources.test
    generator = casadi.CodeGenerator("peer", {"casadi_real": "float", "casadi_int": "int", "include_math": False})
    generator.add(full.function)
    means, variances = np.transpose(list(full.prior.values()))
    state, rows, expected = np.concatenate([means, np.diag(variances)[np.triu_indices(len(means))]]), [], []
    sensors = np.hstack([test.sensors[:200], np.ones_like(test.sensors[:200])])
    for now, before in zip(sensors[1:], sensors, strict=False):
        rows.append(np.concatenate([state, now, before, full.noise]))
        state, estimate = (part.full().ravel() for part in full.function(state, now, before, full.noise))
        expected.append(estimate[0])
    size, width = len(state), sensors.shape[1]
    body = f"""static float next[{size}]; float *results[] = {{next, out}};
        const float *given[] = {{in, in + {size}, in + {size + width}, in + {size + 2 * width}}};
        casadi_f0(given, results, 0, 0, 0); __asm__ volatile("" :: "r"(next) : "memory");"""
    # The compiler's cosf goes through soft doubles, which would flatter us. So the count leaves the sines out.
    real, free = (
        f"#define sin {sine}\n#define cos {cosine}\n"
        for sine, cosine in (("__builtin_sinf", "__builtin_cosf"), ("+", "-"))
    )
    peer_instructions(real + generator.dump(), body, np.array(rows), np.array(expected))
    count = peer_instructions(free + generator.dump(), body, np.array(rows))
    return (
        f"CasADi, full Kalman filter of {len(means)} variables",
        score(full.run(test), test, [None])[0].relative_p80,
        count,
    )


def low_pass_features(runs):
    """Each sensor, and three low-pass filters in cascade at each time constant."""
    blocks = []
    for sensors in (runs.sensors[runs.rows(run)] for run in range(len(runs))):
        columns = [sensors]
        for gain in 1 / np.array(TIME_CONSTANTS):
            signal = sensors
            for _ in range(3):
                signal = lfilter([gain], [1, gain - 1], signal - sensors[0], axis=0) + sensors[0]
                columns.append(signal)
        blocks.append(np.hstack(columns))
    return np.vstack(blocks)


def learned_rows(sources):
    import emlearn
    import m2cgen
    from sklearn.decomposition import PCA
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.neural_network import MLPRegressor

    train, test = sources.problem.train, sources.test
    rows = np.random.default_rng(0).choice(np.flatnonzero(train.scored), TRAINING_ROWS, replace=False)
    features, y = low_pass_features(train)[rows], train.targets[rows, 0]
    whitening = PCA(whiten=True).fit(features)
    x, unseen = whitening.transform(features), whitening.transform(low_pass_features(test))
    probe = unseen[test.scored][::1000]

    def row(label, model, definitions, body):
        error = score(model.predict(unseen)[:, None], test, [None])[0].relative_p80
        return label, error, peer_instructions(definitions, body, probe, model.predict(probe))

    for layers in ((8,), (32,), (32, 32)):
        model = MLPRegressor(hidden_layer_sizes=layers, learning_rate_init=3e-3, max_iter=60, random_state=0).fit(x, y)
        # emlearn compiles the model in the working folder.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            source = emlearn.convert(model, method="loadable").save(name="net") + UNUSED_TANH
        body = f"eml_net_regress(&net, in, {x.shape[1]}, out, 1);"
        yield row(f"emlearn, network of {' + '.join(map(str, layers))} units", model, source, body)
    forest = RandomForestRegressor(20, max_depth=10, max_features=0.5, random_state=0).fit(x, y)
    source = m2cgen.export_to_c(forest).replace("double", "float")
    source = re.sub(r"\d\.\d+(e-?\d+)?", r"\g<0>F", source)
    yield row("m2cgen, forest of 20 trees of depth 10", forest, source, "*out = score((float *)in);")


def peer_rows():
    for method, budget in (("kalman", 180), ("kalman", 450), ("kalman", 2000), ("filters", 150), ("filters", 2000)):
        result = built(THROTTLE, targets=["speed"], method=method, budget=budget)
        design, test = result.design, result.sources.test
        count = on_core(design, test, "cortex-m4f")["instructions_worst"]
        yield f"estigen, {method}, budget {budget}", errors(design.program, test, design.spec)[0].relative_p80, count
    yield casadi_row(result.sources)
    yield from learned_rows(result.sources)


def fixed_rows(data):
    cases = [(THROTTLE, None, method) for method in ("window", "filters", "narx")] + [(LORENZ, None, "filters")]
    if data:
        cases += [(ROOT / f"benchmarks/specs/{name}.toml", data, "auto") for name in ("silverbox", "battery")]
    for path, folder, method in cases:
        result = built(path, folder, method=method, arithmetic="fixed")
        design, test = result.design, result.sources.test
        forms = (design.program, design.program.floating)
        pairs = zip(*(errors(program, test, design.spec) for program in forms), strict=True)
        ratio = max(counts.p80 / floats.p80 for counts, floats in pairs)
        fixed, soft = (on_core(design, test, "cortex-m0", program)["instructions_typical"] for program in forms)
        symbols = EmulatedRunner(design.program, result.files, "cortex-m0").machine.image.symbols
        helpers = sum(name.startswith("__") for name in symbols)
        yield f"{path.stem}, {design.estimator.core.method}", f"{ratio:.4f}", helpers, fixed, soft, soft / fixed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of public data, for fixed point on logs")
    parser.add_argument("--only", nargs="+", choices=(parts := ["examples", "peers", "fixed"]), default=parts)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Stochastic Optimizer")
    if "examples" in options.only:
        table(["example", "method", "operations", *CORES, "stack", "RAM", "flash"], example_rows())
    if "peers" in options.only:
        table(["the throttle's speed by", "p80", "Cortex-M4F instructions"], peer_rows())
    if "fixed" in options.only:
        header = ["design", "p80, fixed / float", "library helpers", "fixed", "soft float", "ratio"]
        table(header, fixed_rows(options.data and options.data.resolve()))
