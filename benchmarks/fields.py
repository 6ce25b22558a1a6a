"""Fields: observers from discovered equations, scored on the true plants; model export; and the simulator."""

import argparse
import tempfile
import tomllib
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.sparse import diags_array

import estigen
from benchmarks.common import table, timed
from benchmarks.discovery_systems import SIMULATORS
from benchmarks.fields_systems import Burgers, HeatedBar, reading
from estigen.building.export.plant import exported
from estigen.building.pipeline import design_from
from estigen.building.verification import footprint
from estigen.data.recordings import SCORED_FROM, edges_of
from estigen.data.scenarios.simulator import simulate
from estigen.hil.host import HostRunner
from estigen.identify.discovery.plant_spec import plant_toml
from estigen.model.lines import Lines
from estigen.model.model import model_of
from estigen.spec.reader import spec_from
from estigen.spec.space import At

NOISE = 0.1


def discovered(system, seed):
    """The spec that discovery writes, without an edit."""
    text = plant_toml(estigen.discover(**system.measured(NOISE, seed)), "plant")
    return spec_from(tomllib.loads(text), Path("plant.toml"))


def observer_row(plant, seed):
    spec = discovered(plant.record(), seed)
    with tempfile.TemporaryDirectory() as folder:
        built = design_from(spec, Path("plant.toml"), Path(folder))
    lines, random = Lines(model_of(spec)), np.random.default_rng([seed, 1])
    places = [float(each.measures.args[1]) for each in lines.model.sensors.values() if isinstance(each.measures, At)]
    noises = np.array([sensor.noise_std for sensor in spec.sensors.values()])
    output = reading(plant.x, lines.grid.resized(spec.target_shapes[plant.field]).lines[0].positions)

    def sensed(scenarios):
        clean = np.concatenate([scenarios.field @ reading(plant.x, places).T, scenarios.inputs], axis=2)
        return clean + noises * random.standard_normal(clean.shape)

    def rms(estimates):
        return float(np.sqrt(np.mean((estimates - test.field @ output.T)[:, SCORED_FROM:] ** 2)))

    training, test = plant.scenarios(random, 300), plant.scenarios(random, 48)
    sensors = sensed(test)
    with HostRunner(built.design.program, built.files) as runner:
        trace = runner.run(np.vstack(sensors), edges_of([sensors.shape[1]] * len(sensors)))
    ours = rms(trace.outputs.reshape(*sensors.shape[:2], -1))
    static = rms(_static_map(sensed(training), training.field @ output.T)(sensors))
    full = rms(plant.filtered(sensors, places, noises, training) @ output.T)
    estimator = built.design.estimator
    design = f"{estimator.core.describe().summary}, {estimator.operations:,} operations"
    return [plant.name, seed, design, ours, static, full, ours / static, ours / full]


def _static_map(sensors, fields):
    """The least-squares map from one sample's sensors to the field, fitted on the true plant's scored samples."""

    def affine(values):
        return np.concatenate([values, np.ones_like(values[..., :1])], axis=-1)

    weights = np.linalg.lstsq(np.vstack(affine(sensors[:, SCORED_FROM:])), np.vstack(fields[:, SCORED_FROM:]))[0]
    return lambda values: affine(values) @ weights


def observers(seeds):
    header = ["plant", "seed", "design", "C", "static", "full-order filter", "C / static", "C / filter"]
    table(header, (observer_row(plant, seed) for plant in (HeatedBar(), Burgers()) for seed in range(seeds)))


def export_row(simulator):
    spec = discovered(simulator(), 0)
    model = exported(spec)
    grid = " by ".join(str(axis.points) for axis in spec.space.values()) or "-"
    step = f"{model.fixed_step.count} {'implicit' if model.fixed_step.tableau.gamma else 'explicit'}"
    inputs = ", ".join(port.name for port in model.program.inputs) or "-"
    verdict = "passed" if model.verdict.passed else model.verdict.summary
    return [simulator().name, grid, inputs, step, footprint(model.program).operations, model.departure, verdict]


def exports():
    table(["system", "grid", "inputs", "steps", "operations", "departure", "verification"], map(export_row, SIMULATORS))


def _line_spec(rate, initial, boundary, ends, points, order, duration, **tables):
    document = {
        "name": "line",
        "sample_time": duration / 100,
        "space": {"x": {"range": ends, "points": points, "order": order}},
        "fields": {"u": {"rate": rate, "initial": initial, "boundary": boundary}},
        "sensors": {"probe": {"measures": "mean(u)"}},
        "targets": {"u": {"equals": "u"}},
        "scenarios": {"duration": duration},
    }
    return spec_from(document | tables, Path("line.toml"))


def convergence_row(order):
    """Burgers' travelling front, between a given value and a given gradient."""
    front = "(0.5 - 0.5*tanh((x - 0.5*{t})/0.8))"
    slope = "-0.625*(1 - tanh((x - 0.5*clock)/0.8)^2)"
    boundary = {"x_low": {"value": front.format(t="clock")}, "x_high": {"gradient": slope}}
    errors = []
    for points in (17, 33, 65, 129):
        clock = {"clock": {"rate": "1", "initial": 0}}
        spec = _line_spec("-u*u_x + 0.2*u_xx", front.format(t=0), boundary, [-2, 2], points, order, 1.0, states=clock)
        exact = 0.5 - 0.5 * np.tanh((np.linspace(-2, 2, points) - 0.5) / 0.8)
        errors.append(float(np.abs(simulate(spec, 1).recordings.targets[-1] - exact).max()))
    return [order, *errors, float(np.log2(errors[-2] / errors[-1]))]


def speed_row(name, rate, span, points, duration):
    """Against SciPy's best stiff solver on the same differences, from the same starts, one scenario at a time."""
    spec = _line_spec(rate, {"std": 0.5, "length": span / 20}, "periodic", [0, span], points, 6, duration)
    simulate(spec, 2)
    runs, ours = timed(lambda: simulate(spec, 200).recordings)
    first, second, third, fourth = (Lines(model_of(spec)).grid.lines[0].difference(order) for order in range(1, 5))
    linear, advects = {"heat": (0.1 * second, 0), "KdV": (-third, 6), "Kuramoto-Sivashinsky": (-second - fourth, 1)}[
        name
    ]

    def solved(method, tolerance):
        def slopes(_, u):
            return linear - advects * (diags_array(u) @ first + diags_array(first @ u))

        options = {"jac": slopes} if method in ("BDF", "Radau") else {}
        times = np.linspace(0, duration, 101)
        return solve_ivp(
            lambda _, u: linear @ u - advects * u * (first @ u),
            (0, duration), runs.targets[0], method, times, rtol=tolerance, atol=tolerance / 10, **options
        ).y.T  # fmt: skip

    exact = solved("Radau", 1e-8)

    def error(values):
        return float(np.sqrt(np.mean((values - exact) ** 2)) / exact.std())

    peers = {method: timed(lambda method=method: solved(method, 1e-4)) for method in ("BDF", "Radau", "RK45")}
    best = min(peers, key=lambda method: peers[method][1])
    return [
        name,
        points,
        1e3 * ours / 200,
        error(runs.targets[:101]),
        best,
        1e3 * peers[best][1],
        error(peers[best][0]),
    ]


def simulator():
    table(["order", "17 points", "33", "65", "129", "observed order"], map(convergence_row, (2, 4)))
    cases = [
        ("heat", "0.1*u_xx", 1, 128, 0.1),
        ("KdV", "-6*u*u_x - u_xxx", 60, 256, 5),
        ("Kuramoto-Sivashinsky", "-u*u_x - u_xx - u_xxxx", 100, 256, 40),
    ]
    header = ["equation", "points", "ms a scenario", "error", "fastest of SciPy", "its ms", "its error"]
    table(header, (speed_row(*case) for case in cases))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="observers, exports or simulator; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    parts = {"observers": lambda: observers(arguments.seeds), "exports": exports, "simulator": simulator}
    for part in arguments.parts or parts:
        parts[part]()
