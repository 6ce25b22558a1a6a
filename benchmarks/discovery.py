"""Equation discovery on the seven systems of the paper.

python -m benchmarks.discovery [--data DIR] [PART ...], with the parts accuracy, peer, ablation, pendulum and timing.
"""

import argparse
import resource
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from benchmarks import discovery_systems as systems
from benchmarks.common import table, timed
from benchmarks.discovery_bounds import relative_bounds
from benchmarks.discovery_systems import SIMULATORS, attempt, paper_system
from estigen.identify.discovery import Stages, discover

NOISES = (0.01, 0.1, 0.5, 1.0)
# The paper's Table 1: at 1 % and at 10 % noise, the worst relative error of a mean and the worst variation, in %.
PAPER = {
    "Duffing": {0.01: (1, 0.83), 0.1: (2.4, 4.07)},
    "Van der Pol": {0.01: (3, 1.6), 0.1: (9.6, 5.26)},
    "Burgers": {0.01: (1, 0.56), 0.1: (1, 1.65)},
    "KdV": {0.01: (3, 2.34), 0.1: (3, 1.87)},
    "Kuramoto-Sivashinsky": {0.01: (9, 0.23), 0.1: (13, 1.08)},
    "2D wave": {0.01: (1, 1.56), 0.1: (6, 2.31)},
    "Navier-Stokes": {0.01: (10, 2.02), 0.1: (10, 4.25)},
}
VARIANTS = {
    "all stages": Stages(),
    "no SRDD": Stages(srdd=False),
    "no sparse regression": Stages(regression=False),
    "no UCA": Stages(uca=False),
    "no PISF": Stages(pisf=False),
    "the paper's stages only": Stages(swaps=False),
    "... without SRDD": Stages(swaps=False, srdd=False),
    "... without sparse regression": Stages(swaps=False, regression=False),
    "... without UCA": Stages(swaps=False, uca=False),
    "... without PISF": Stages(swaps=False, pisf=False),
}


def _worst(tries):
    """The RMS, over the draws with the right terms, of the worst relative error in %."""
    errors = [np.abs(each.errors).max() for each in tries if each.errors is not None]
    return float(100 * np.sqrt(np.mean(np.square(errors)))) if errors else "-"


def _exact(tries):
    return f"{sum(each.errors is not None for each in tries)}/{len(tries)}"


def _means(truth, ratios):
    pairs = zip(truth.items(), ratios.mean(axis=0), strict=True)
    return ", ".join(f"{true * ratio:.4g} `{term}`" for (term, true), ratio in pairs)


def accuracy(chosen, draws, _data):
    covered = []

    def rows(system):
        (truth,) = system.truth.values()
        bounds = relative_bounds(system, 1.0)
        for noise in NOISES:
            tries = [attempt(system, noise, seed) for seed in range(draws)]
            right = [each for each in tries if each.errors is not None]
            held = [c.interval[0] < truth[c.term] < c.interval[1] for each in right for c in each.found.coefficients]
            covered.extend(held)
            ratios = 1 + np.array([each.errors for each in right]).reshape(-1, len(truth))
            means = _means(truth, ratios) if right else "-"
            variation = float(100 * np.max(ratios.std(axis=0, ddof=1) / ratios.mean(axis=0))) if right[1:] else "-"
            bound = "-" if bounds is None else float(100 * noise * bounds.max())
            paper = ", ".join(map(str, PAPER[system.name].get(noise, "-")))
            yield [
                system.name,
                f"{noise:.0%}",
                _exact(tries),
                means,
                variation,
                _worst(tries),
                bound,
                f"{sum(held)}/{len(held)}",
                paper,
            ]

    header = ["system", "noise", "exact", "mean coefficients", "variation (%)", "error (%)", "bound (%)", "intervals"]
    table([*header, "paper: error, variation (%)"], (row for system in chosen for row in rows(system)))
    print(f"\nThe 95 % intervals held the true value in {sum(covered)} of {len(covered)} cases.")


def peer(chosen, draws, _data):
    from benchmarks.discovery_peer import weak_fit

    def row(system, noise):
        tries = [attempt(system, noise, seed) for seed in range(draws)]
        right = [error for seed in range(draws) if (error := weak_fit(system, noise, seed, 1000)[1]) is not None]
        theirs = float(100 * np.sqrt(np.mean(np.square(right)))) if right else "-"
        return [system.name, f"{noise:.0%}", _exact(tries), _worst(tries), f"{len(right)}/{draws}", theirs]

    header = ["system", "noise", "exact", "error (%)", "PySINDy: exact", "PySINDy: error (%)"]
    table(header, (row(system, noise) for system in chosen if len(system.axes) < 3 for noise in (0.1, 0.5)))


def ablation(chosen, draws, _data):
    small = [system for system in chosen if len(system.axes) < 3]

    def row(name, stages, implicit=False):
        cells = [name]
        for system in small:
            added = (
                ["u_ttt", "u*u_tt", "u**2*u_tt"] if system.order == 2 else ["u_tt", "u_ttt", "u*u_t", "u_xt"]
            ) * implicit
            for noise in (0.1, 0.5):
                tries = [
                    attempt(system, noise, seed, stages=stages, terms=[*system.terms, *added]) for seed in range(draws)
                ]
                cells.append(_exact(tries) + ("" if (error := _worst(tries)) == "-" else f", {error:.2g}"))
        return cells

    variants = [*VARIANTS.items(), ("all stages, implicit terms offered", Stages(), True)]
    header = ["stages", *(f"{system.name} {noise}" for system in small for noise in ("10 %", "50 %"))]
    table(header, (row(*variant) for variant in variants))


def pendulum(_chosen, _draws, data):
    if data is None:
        print("\nThe pendulum needs --data.")
        return
    arrays = loadmat(data / "pendulum" / "single.mat")
    fields = [{"theta": record[0]} for record in arrays["Y_id"].ravel()]
    found = discover(fields, [{"t": t} for t in arrays["Time_id"].ravel()], 2, terms=["sin(theta)", "cos(theta)"])
    authors = {"sin(theta)": 64.22, "theta_t": -0.0672}
    rows = [
        [each.term, f"{each.value:.5g}", each.standard_error, str(authors.get(each.term, "-"))]
        for each in found.coefficients
    ]
    table(["term", "coefficient", "standard error", "the authors' fit"], rows)


def timing(chosen, _draws, _data):
    from benchmarks.discovery_peer import weak_fit

    def row(system):
        if len(system.axes) == 3:
            return [system.name, attempt(system, 0.1).seconds, "-", "-"]
        ours = min(attempt(system, 0.1).seconds for _ in range(2))
        return [system.name, ours, *(weak_fit(system, 0.1, 0, domains)[0] for domains in (1000, 100))]

    table(["system", "discovery (s)", "PySINDy, 1,000 domains (s)", "PySINDy, 100 domains (s)"], map(row, chosen))
    print(f"\nPeak memory of the whole process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB.")
    table(["data", "samples", "seconds", "memory (MB)"], _growth())


def _growth():
    u, u_t = systems.u, systems.u_t
    duffing = {u: -0.5 * u_t + u - u**3 + 0.42 * systems.sympy.cos(systems.time)}
    chaos = {u: -u * systems.u_x - systems.u_xx - systems.u_xxxx}
    x = np.arange(128) * 2 * np.pi / 128
    for scale in (1, 10):
        for name, step in (("Duffing, longer", 0.05), ("Duffing, denser", 0.05 / scale)):
            yield _cost(name, systems.ode("", duffing, [1, 0], np.arange(4000 * scale) * step, 2, ["cos(t)"]))
        start = [np.cos(x) * (1 + np.sin(x))]
        yield _cost(
            "Kuramoto-Sivashinsky, longer", systems.periodic("", chaos, start, 6 * x, np.arange(250 * scale) * 0.4, 8)
        )


def _cost(name, system):
    arguments = system.measured(0.1)
    seconds = timed(lambda: discover(**arguments), repeat=2)[1]
    tracemalloc.start()
    discover(**arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [name, system.fields["u"].size, seconds, peak / 1e6]


def main():
    parts = {part.__name__: part for part in (accuracy, peer, ablation, pendulum, timing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--data", type=Path, help="the folder that holds pde/ and pendulum/")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--systems", default="", help="only those whose names hold one of these, as KdV,wave")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part {', '.join(unknown)}")
    chosen = [paper_system(simulator, options.data) for simulator in SIMULATORS]
    chosen = [system for system in chosen if any(word in system.name for word in options.systems.split(","))]
    for name in options.parts or parts:
        parts[name](chosen, options.draws, options.data)


if __name__ == "__main__":
    main()
