"""The generated float32 C over very long runs, and across a key-off."""

import argparse

import numpy as np
from scipy.interpolate import interpn
from scipy.signal import lfilter

from benchmarks.common import table
from benchmarks.families import ROOT, Study, example
from estigen.codegen.emit import emit
from estigen.codegen.program import spans
from estigen.data.recordings import wrapped
from estigen.data.scenarios.simulator import simulate
from estigen.hil.host import HostRunner
from estigen.search.estimator import Estimator
from estigen.spec.reader import read_document, read_spec, spec_from

CHUNK = 250_000


def runner_of(estimator):
    return HostRunner(estimator.program, emit(estimator.program), flags=("-O2",))


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def throttle():
    """Five million steps of a sine, five million at rest, and the sine again. One simulated period is repeated."""
    study = Study(example("throttle", design={"method": "kalman"}))
    drive = {"u": {"signal": "25*sin(2*pi*t)*(t < 16 or t >= 34)"}}
    truth = simulate(example("throttle", inputs=drive, scenarios={"duration": 37}, seed=5), 1).recordings
    seconds = [*range(16), *[15] * 4984, *range(16, 34), *[33] * 4982, *range(34, 37)]
    rows = (1000 * np.array(seconds)[:, None] + np.arange(1000)).ravel()
    noise, rng = list(study.sources.problem.data.noise_std.values()), np.random.default_rng(0)
    estimator = study.choice.chosen.estimator
    places = dict(zip((state.name for state in estimator.program.states), spans(estimator.program.states), strict=True))
    errors, state, smallest, restarts = [], None, np.inf, 0
    with runner_of(estimator) as runner:
        for chunk in np.split(rows, range(CHUNK, len(rows), CHUNK)):
            sensors = truth.truth.clean[chunk] + noise * rng.standard_normal((len(chunk), 2))
            trace = runner.run(sensors, state=state, record_states=True)
            used = trace.states[state is None :]
            smallest, restarts = (
                min(smallest, used[:, places["D"]].min()),
                restarts + (used[:, places["age"]] == 0).sum(),
            )
            state = trace.state
            errors.append(trace.outputs[:, 0] - truth.targets[chunk, 0])
    errors = np.concatenate(errors)
    yield ["throttle", "steps", len(errors)]
    yield ["throttle", "smallest entry of D at any step", f"{smallest:.2g}"]
    yield ["throttle", "restarts", int(restarts)]
    yield ["throttle", "speed RMS error in steps 2,000 to 5,000, rad/s", rms(errors[2000:5000])]
    yield ["throttle", "in the last 3,000 of five million driven steps", rms(errors[4_997_000:5_000_000])]
    yield ["throttle", "in the first 3,000 driven steps after five million at rest", rms(errors[-3000:])]


def rotor(steps=10**8):
    """A motor with none of its nominal values, in the exact steady state at 1,000 rad/s under held voltages."""
    spec = read_spec(ROOT / "examples" / "rotor.toml")
    resistance, inductance, flux, step = 0.43, 0.00115, 0.0207, spec.sample_time
    speed = 2 * np.pi * round(1000 * step * CHUNK / (2 * np.pi)) / (step * CHUNK)
    angle, decay, turn = (
        speed * step * np.arange(CHUNK),
        np.exp(-resistance * step / inductance),
        np.exp(1j * speed * step),
    )
    current = 2j * np.exp(1j * angle)
    induced = 1j * speed * flux * np.exp(1j * angle) / (resistance + 1j * speed * inductance)
    voltage = np.roll((current + induced) * (turn - decay) * resistance / (1 - decay), 1)
    clean, rng = np.transpose([current.real, current.imag, voltage.real, voltage.imag]), np.random.default_rng(0)
    noise, state = np.array([sensor.noise_std for sensor in spec.sensors.values()]), None
    near_wrap, worst = np.abs(wrapped(angle, -np.pi, np.pi)) > 3.0, 0.0
    with runner_of(Study(spec).choice.chosen.estimator) as runner:
        for chunk in range(steps // CHUNK):
            trace = runner.run(clean + noise * rng.standard_normal(clean.shape, dtype=np.float32), state=state)
            errors, state = wrapped(trace.outputs[:, 0] - angle, -np.pi, np.pi), trace.state
            worst = max(worst, float(np.abs(errors[0 if chunk else 1000 :]).max()))
            if not chunk:
                yield ["rotor", "angle RMS error in steps 1,000 to 6,000, rad", rms(errors[1000:6000])]
    yield ["rotor", f"in the last 5,000 of {steps:,} steps", rms(errors[-5000:])]
    yield ["rotor", "in those of them within 0.14 rad of the wrap", rms(errors[-5000:][near_wrap[-5000:]])]
    yield ["rotor", "worst error at any step from 1,000 on", worst]


def nominal_cell(spec, amperes, charge=0.6, temperature=20.0):
    """The true state of charge in percent, and exact sensors, of the nominal cell under a current."""
    parameters, ocv, resistance = spec.parameters, spec.tables["ocv"], spec.tables["resistance"]
    charge = charge - (np.cumsum(amperes) - amperes) * spec.sample_time / (3600 * parameters["capacity"].mean)
    decay, warmth = np.exp(-spec.sample_time / parameters["tau"].mean), np.full(len(amperes), temperature)
    diffusion = lfilter([0, (1 - decay) * parameters["r_diffusion"].mean], [1, -decay], amperes)
    ohms = interpn(resistance.axes, np.array(resistance.values), np.transpose([charge, warmth]))
    voltage = np.interp(charge, ocv.axes[0], ocv.values) - diffusion - ohms * amperes
    return 100 * charge, np.transpose([voltage, amperes, warmth])


def drain():
    """Twenty minutes at rest to settle, then 20 mA for an hour, at 10 ms."""
    path = ROOT / "examples" / "battery.toml"
    document = read_document(path)
    spec = spec_from(document | {"sample_time": 0.01, "scenarios": {"duration": 200, "count": 64}}, path)
    start, estimator = 120_000, Study(spec).choice.chosen.estimator
    truth, sensors = nominal_cell(spec, np.repeat([0, 0.02], [start, 360_001]))
    blind = sensors.copy()
    blind[start:, 0] = np.nan
    noisy = sensors + [0.003, 0.02, 0.2] * np.random.default_rng(0).standard_normal(sensors.shape)
    settings = estimator.core.settings
    plain = settings.model_copy(
        update={"variables": tuple(v.model_copy(update={"compensated": False}) for v in settings.variables)}
    )
    uncompensated = Estimator(estimator.core.model_copy(update={"settings": plain}), estimator.envelope)
    for label, chosen, given in (
        ("exact sensors", estimator, sensors),
        ("noisy sensors", estimator, noisy),
        ("voltage lost throughout", estimator, blind),
        ("the same with the compensated sums taken out", uncompensated, blind),
    ):
        with runner_of(chosen) as runner:
            estimates = runner.run(given).outputs[:, 0].astype(np.float64)
        ratio = (estimates[-1] - estimates[start - 1]) / (truth[-1] - truth[start - 1])
        yield ["battery", f"estimated over true change in a 20 mA hour, {label}", f"{ratio:.4f}"]


def key_off():
    """Ten minutes of pulses, eight hours off, and more pulses."""
    spec = read_spec(ROOT / "examples" / "battery.toml")
    pulses, off = np.tile(np.repeat([4.0, -1.0], 60), 10), 8 * 3600
    truth, sensors = nominal_cell(spec, np.concatenate([pulses, np.zeros(round(off / spec.sample_time)), pulses]), 0.9)
    sensors = sensors + [0.003, 0.02, 0.2] * np.random.default_rng(0).standard_normal(sensors.shape)
    with runner_of(Study(spec).choice.chosen.estimator) as runner:
        before = [runner.step(row)["soc"] for row in sensors[: len(pulses)]][-1] - truth[len(pulses) - 1]
        record = runner.save()
        yield ["battery", "error before key-off, points of charge", float(before)]
        for label, saved in (
            ("restored", record),
            ("from a corrupted record", record[:9] + bytes([record[9] ^ 1]) + record[10:]),
        ):
            accepted = runner.restore(saved, off)
            errors = np.array([runner.step(row)["soc"] for row in sensors[-len(pulses) :]]) - truth[-len(pulses) :]
            yield ["battery", f"first error, {label} (restore gave {str(accepted).lower()})", float(errors[0])]
            yield ["battery", "worst error in the next minute", float(np.abs(errors[:120]).max())]


CHECKS = {check.__name__: check for check in (throttle, rotor, drain, key_off)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(CHECKS)}; default: all")
    table(
        ["plant", "check", "result"], (row for name in parser.parse_args().checks or CHECKS for row in CHECKS[name]())
    )


if __name__ == "__main__":
    main()
