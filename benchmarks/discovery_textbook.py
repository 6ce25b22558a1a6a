"""Discovery on textbook systems that took no part in setting the method's constants.

python -m benchmarks.discovery_textbook [--draws N]
"""

import argparse
from dataclasses import replace

import numpy as np
from sympy import cos, sin, symbols

from benchmarks.common import table
from benchmarks.discovery_systems import attempt, ode, periodic

x, y, z, w, x_t, t = symbols("x y z w x_t t")
u, v, u_x, v_x, u_xx, v_xx, u_xxxx = symbols("u v u_x v_x u_xx v_xx u_xxxx")


def _odes():
    def system(name, rates, start, duration, samples, **more):
        return ode(name, rates, start, np.linspace(0, duration, samples), **more)

    yield system("Pitchfork", {x: x - x**3}, [0.02], 8, 500)
    yield system("Allee effect", {x: -0.2 * x + 1.2 * x**2 - x**3}, [0.25], 25, 500)
    yield system("Fall with drag", {x: 9.81 - 0.02 * x**2}, [0], 8, 500)
    yield system("Linear spiral", {x: -0.1 * x + 2 * y, y: -2 * x - 0.1 * y}, [2, 0], 25, 500)
    yield system("Consecutive reactions", {x: -0.8 * x, y: 0.8 * x - 0.3 * y, z: 0.3 * y}, [1, 0, 0], 15, 500)
    yield system("Competing species", {x: x * (3 - x - 2 * y), y: y * (2 - x - y)}, [0.1, 0.3], 12, 600)
    yield system("Selkov", {x: -x + 0.08 * y + x**2 * y, y: 0.6 - 0.08 * y - x**2 * y}, [1.5, 0.5], 50, 1000)
    yield system("Schnakenberg", {x: 0.1 - x + x**2 * y, y: 0.6 - x**2 * y}, [1, 1], 50, 1000)
    yield system("Van der Pol, two states", {x: y, y: 1.5 * (1 - x**2) * y - x}, [0.2, 0], 30, 800)
    yield system("Double well", {x: y, y: x - x**3 - 0.1 * y}, [2, 0], 40, 800)
    yield system("Rayleigh", {x: x_t - x_t**3 / 3 - x}, [0.1, 0], 35, 800, order=2)
    yield system(
        "Mathieu", {x: -2 * x - 0.8 * x * cos(2 * t) - 0.05 * x_t}, [1, 0], 40, 800, order=2, terms=["x*cos(2*t)"]
    )
    yield system("Helmholtz oscillator", {x: -x - x**2 - 0.05 * x_t}, [0.45, 0], 50, 700, order=2)
    yield system(
        "SEIR", {x: -0.9 * x * z, y: 0.9 * x * z - 0.25 * y, z: 0.25 * y - 0.15 * z}, [0.98, 0.01, 0.01], 60, 600
    )
    yield system("Rigid body", {x: y * z, y: -x * z, z: -0.51 * x * y}, [0, 1, 1], 24, 600)
    yield system("Chen", {x: 35 * (y - x), y: -7 * x + 28 * y - x * z, z: x * y - 3 * z}, [-10, 0, 37], 8, 1000)
    cyclic = [(x, y, z), (y, z, x), (z, x, y)]
    yield system("Halvorsen", {a: -1.4 * a - 4 * b - 4 * c - b**2 for a, b, c in cyclic}, [-5, 0, 0], 15, 1000)
    yield system("Sprott B", {x: y * z, y: x - y, z: 1 - x * y}, [0.5, 0.1, 0.1], 60, 1000)
    yield system("Rikitake", {x: -x + y * z, y: -y + (z - 3.75) * x, z: 1 - x * y}, [1, 0, 2], 40, 1000)
    yield system("Nose-Hoover", {x: y, y: -x + y * z, z: 1 - y**2}, [0, 5, 0], 40, 1000)
    waves = ["sin(x)", "sin(y)", "sin(z)"]
    yield system("Thomas", {a: sin(b) - 0.18 * a for a, b, _ in cyclic}, [1, 0, -1], 120, 1000, terms=waves)
    neuron = {x: y - x**3 + 3 * x**2 - z + 3, y: 1 - 5 * x**2 - y, z: 0.04 * x + 0.064 - 0.01 * z}
    yield system("Hindmarsh-Rose", neuron, [-1, -5, 2], 120, 1000)
    stellar = {x: z, y: w, z: -x - 2 * x * y, w: -y - x**2 + y**2}
    yield system("Henon-Heiles", stellar, [0, -0.2, 0.45, 0.1], 80, 1000)
    stenflo = {x: 2 * (y - x) + 1.5 * w, y: x * (26 - z) - y, z: x * y - 0.7 * z, w: -x - 2 * w}
    yield system("Lorenz-Stenflo", stenflo, [1, 1, 20, 1], 25, 1000)


def _pdes():
    angle = np.arange(128) * 2 * np.pi / 128
    bump, waves = np.exp(-4 * (angle - 3) ** 2), np.sin(angle) + 0.6 * np.cos(3 * angle) + 0.4 * np.sin(4 * angle + 1)

    def system(name, rates, start, length, duration):
        return periodic(name, rates, np.array(start), angle * length / (2 * np.pi), np.linspace(0, duration, 100), 20)

    yield system("Advection-diffusion", {u: -0.8 * u_x + 0.05 * u_xx}, [bump], 6, 5)
    yield system("Allen-Cahn", {u: 0.3 * u_xx + u - u**3}, [0.3 * waves], 20, 8)
    yield system("Swift-Hohenberg", {u: -0.5 * u - 2 * u_xx - u_xxxx - u**3}, [waves], 30, 12)
    nerve = {u: u_xx + u - u**3 - v, v: 0.5 * v_xx + 0.2 * u - 0.1 * v}
    yield system("FitzHugh-Nagumo fields", nerve, [0.7 * waves, bump - 0.2], 40, 30)
    chemical = {u: 0.2 * u_xx + 1 - 4 * u + u**2 * v, v: 0.1 * v_xx + 3 * u - u**2 * v}
    yield system("Brusselator fields", chemical, [1 + 0.4 * waves, 2 + bump], 15, 12)
    water = {u: -u * u_x - v_x + 0.05 * u_xx, v: -u * v_x - v * u_x}
    yield system("Shallow water", water, [0.1 * waves, 1 + 0.5 * bump], 10, 6)
    yield system("Transmission line", {u: -2 * v_x - 0.2 * u, v: -0.5 * u_x - 0.05 * v}, [bump, 0.2 * waves], 10, 8)


def textbook_systems():
    return [*_odes(), *(replace(system, name=f"{system.name} (PDE)") for system in _pdes())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=3)
    draws = parser.parse_args().draws
    outcomes = {0.01: [], 0.05: []}

    def row(system):
        cells = [system.name, len(system.fields)]
        for noise, seen in outcomes.items():
            seen += (tries := [attempt(system, noise, seed).verdict for seed in range(draws)])
            cells.append(", ".join(f"{tries.count(verdict)} {verdict}" for verdict in sorted(set(tries))))
        return cells

    table(["system", "fields", "1 % noise", "5 % noise"], map(row, textbook_systems()))
    kinds = ["exact", "refused", "wrong with a warning", "wrong"]
    table(["noise", *kinds], ([f"{noise:.0%}", *map(seen.count, kinds)] for noise, seen in outcomes.items()))


if __name__ == "__main__":
    main()
