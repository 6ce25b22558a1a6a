"""Simulators of the seven systems of the discovery paper, and the solvers that they and the textbook systems share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import sympy
from scipy import fft
from scipy.integrate import solve_ivp
from scipy.io import loadmat

from benchmarks.common import timed
from estigen.errors import NoResultError
from estigen.identify.discovery import Discovery, discover


@dataclass(frozen=True)
class System:
    """Noise-free data, and the truth as {left side: {term: coefficient}} with terms as SymPy prints them."""

    name: str
    fields: Mapping[str, np.ndarray]
    axes: Mapping[str, np.ndarray]
    truth: Mapping[str, Mapping[str, float]]
    order: int = 1
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    terms: Sequence[str] = ()

    def measured(self, noise, seed=0):
        """The arguments of `discover`, with Gaussian noise of that share of each signal's standard deviation."""
        random = np.random.default_rng(seed)

        def noisy(signals):
            return {name: u + noise * u.std() * random.standard_normal(u.shape) for name, u in signals.items()}

        return {
            "fields": noisy(self.fields),
            "axes": self.axes,
            "order": self.order,
            "inputs": noisy(self.inputs),
            "terms": self.terms,
        }

    def errors(self, coefficients):
        """Each true coefficient's relative error, or None unless the terms are exactly the true ones."""
        if any(set(coefficients[left]) != set(terms) for left, terms in self.truth.items()):
            return None
        pairs = [(coefficients[left][term], true) for left, terms in self.truth.items() for term, true in terms.items()]
        return np.array([found / true - 1 for found, true in pairs])


@dataclass(frozen=True)
class Attempt:
    """One discovery. `errors` is None unless its terms are exactly right."""

    found: Discovery | None
    errors: np.ndarray | None
    seconds: float

    @property
    def verdict(self):
        if self.found is None:
            return "refused"
        return "exact" if self.errors is not None else "wrong with a warning" if self.found.warnings else "wrong"


def attempt(system, noise, seed=0, **changes):
    arguments = system.measured(noise, seed) | changes

    def run():
        with suppress(NoResultError):
            return discover(**arguments)

    found, seconds = timed(run)
    coefficients = found and {left: terms_of(right) for left, right in found.equations.items()}
    return Attempt(found, coefficients and system.errors(coefficients), seconds)


def terms_of(expression):
    """{term: coefficient} of a SymPy expression."""
    return {str(term): float(value) for term, value in sympy.expand(expression).as_coefficients_dict().items()}


def ode(name, rates, start, t, order=1, terms=()):
    """A system of ODEs. `rates` maps each field to its `order`-th derivative, as a SymPy expression."""
    fields = [str(symbol) for symbol in rates]
    lower = [sympy.Symbol(f"{name}_t") for name in fields] if order == 2 else []
    right = sympy.lambdify([sympy.Symbol("t"), [*rates, *lower]], [*lower, *rates.values()])
    states = solve_ivp(right, (t[0], t[-1]), start, t_eval=t, method="LSODA", rtol=1e-11, atol=1e-12).y
    truth = {f"{symbol}_{'t' * order}": terms_of(rate) for symbol, rate in rates.items()}
    return System(name, dict(zip(fields, states, strict=False)), {"t": t}, truth, order, terms=terms)


def spectral(linear, nonlinear, start, t, substeps):
    """Solve v' = linear v + nonlinear(v) for Fourier coefficients, by exponential time differencing of fourth order.

    The result has time as its last axis.
    """
    step = (t[1] - t[0]) / substeps
    # Averaging on a circle avoids the cancellation in these formulas near zero.
    z = step * linear[..., None] + np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32)
    half, whole, grown = np.exp(step * linear / 2), np.exp(step * linear), np.exp(z)
    q = step * np.mean((np.exp(z / 2) - 1) / z, axis=-1)
    first = step * np.mean((-4 - z + grown * (4 - 3 * z + z**2)) / z**3, axis=-1)
    middle = step * np.mean((2 + z + grown * (z - 2)) / z**3, axis=-1)
    last = step * np.mean((-4 - 3 * z - z**2 + grown * (4 - z)) / z**3, axis=-1)
    v, kept = start, [start]
    for _ in t[1:]:
        for _ in range(substeps):
            nv = nonlinear(v)
            a = half * v + q * nv
            na = nonlinear(a)
            nb = nonlinear(half * v + q * na)
            nc = nonlinear(half * a + q * (2 * nb - nv))
            v = whole * v + first * nv + 2 * middle * (na + nb) + last * nc
        kept.append(v)
    return np.stack(kept, axis=-1)


def periodic(name, rates, start, x, t, substeps):
    """A system of PDEs on a periodic line. `rates` maps each field to its rate, as a SymPy expression."""
    ik = 2j * np.pi * fft.rfftfreq(len(x), x[1] - x[0])
    symbols = [[sympy.Symbol(f"{u}_{'x' * n}" if n else str(u)) for n in range(5)] for u in rates]
    linear, rest = [], []
    for own, rate in zip(symbols, rates.values(), strict=True):
        weights = sympy.expand(rate).as_coefficients_dict()
        linear.append(sum(float(weights.get(symbol, 0)) * ik**n for n, symbol in enumerate(own)))
        rest.append(sum((value * term for term, value in weights.items() if term not in own), sympy.S.Zero))
    used = [(i, n) for i, own in enumerate(symbols) for n, symbol in enumerate(own) if sympy.Tuple(*rest).has(symbol)]
    evaluate = sympy.lambdify([symbols[i][n] for i, n in used], rest)

    def nonlinear(v):
        return fft.rfft(np.broadcast_arrays(x, *evaluate(*(fft.irfft(ik**n * v[i]) for i, n in used)))[1:])

    solution = fft.irfft(spectral(np.array(linear), nonlinear, fft.rfft(start), t, substeps), axis=1)
    truth = {f"{symbol}_t": terms_of(rate) for symbol, rate in rates.items()}
    return System(name, dict(zip(map(str, rates), solution, strict=True)), {"x": x, "t": t}, truth)


u, u_t, u_x, u_xx, u_xxx, u_xxxx, time = sympy.symbols("u u_t u_x u_xx u_xxx u_xxxx t")


@cache
def duffing():
    rate = -0.5 * u_t + u - u**3 + 0.42 * sympy.cos(time)
    return ode("Duffing", {u: rate}, [1, 0], np.arange(4001) * 0.05, order=2, terms=("cos(t)",))


@cache
def van_der_pol():
    return ode("Van der Pol", {u: 8 * u_t - 8 * u**2 * u_t - u}, [2, 0], np.arange(5000) * 0.01, order=2)


@cache
def burgers():
    x, t = np.arange(256) / 16 - 8, np.linspace(0, 10, 101)
    return periodic("Burgers", {u: -u * u_x + 0.1 * u_xx}, [np.exp(-((x + 2) ** 2))], x, t, 4)


@cache
def kdv():
    x, t = np.arange(512) * 60 / 512 - 30, np.linspace(0, 20, 201)
    solitons = sum(c / 2 / np.cosh(np.sqrt(c) / 2 * (x - at)) ** 2 for c, at in ((1.0, -20), (0.5, 0)))
    return periodic("KdV", {u: -6 * u * u_x - u_xxx}, [solitons], x, t, 10)


@cache
def kuramoto_sivashinsky():
    x, t = np.arange(1, 1025) * 32 * np.pi / 1024, np.linspace(0, 100, 251)
    start = np.cos(x / 16) * (1 + np.sin(x / 16))
    return periodic("Kuramoto-Sivashinsky", {u: -u * u_x - u_xx - u_xxxx}, [start], x, t, 8)


@cache
def wave():
    axes = {"x": np.linspace(0, 1, 48), "y": np.linspace(0, 1, 48), "t": np.linspace(0, 2, 48)}
    x, y, t = np.meshgrid(*axes.values(), indexing="ij", sparse=True)
    modes = [(1, 1), (2, 1), (1, 3)]
    height = sum(np.sin(m * np.pi * x) * np.sin(n * np.pi * y) * np.cos(np.pi * np.hypot(m, n) * t) for m, n in modes)
    return System("2D wave", {"u": height}, axes, {"u_tt": {"u_xx": 1.0, "u_yy": 1.0}}, order=2)


@cache
def navier_stokes():
    """Decaying turbulence, solved on twice the grid that is sampled."""
    size, t = 96, np.linspace(0, 6.3, 64)
    kx, ky = np.meshgrid(fft.fftfreq(size, 1 / size), fft.rfftfreq(size, 1 / size), indexing="ij")
    squared = kx**2 + ky**2
    start = fft.rfft2(np.random.default_rng(0).standard_normal((size, size))) * ((squared > 0) & (squared <= 25))
    velocity = np.array([1j * ky, -1j * kx]) / np.maximum(squared, 1)
    gradient = np.array([1j * kx, 1j * ky])

    def advection(w):
        return -fft.rfft2(np.sum(fft.irfft2(velocity * w) * fft.irfft2(gradient * w), axis=0)) * (squared < 32**2)

    w = spectral(-0.01 * squared, advection, start / fft.irfft2(start).std(), t, 3)
    w, along_x, along_y = fft.irfft2(np.array([w, *velocity[..., None] * w]), axes=(1, 2))[:, ::2, ::2]
    x = np.arange(48) * 2 * np.pi / 48
    truth = {"w_t": {"w_xx": 0.01, "w_yy": 0.01, "u*w_x": -1.0, "v*w_y": -1.0}}
    return System("Navier-Stokes", {"w": w}, {"x": x, "y": x, "t": t}, truth, inputs={"u": along_x, "v": along_y})


SIMULATORS = (duffing, van_der_pol, burgers, kdv, kuramoto_sivashinsky, wave, navier_stokes)
_PUBLISHED = {
    burgers: ("burgers.mat", "usol", "t"),
    kdv: ("kdv.mat", "usol", "t"),
    kuramoto_sivashinsky: ("kuramoto_sivishinky.mat", "uu", "tt"),
}


def paper_system(simulator, data: Path | None = None):
    """A simulated system; or, given the data folder, the solution that Rudy and others (2017) published for it."""
    if data is None or simulator not in _PUBLISHED:
        return simulator()
    name, values, times = _PUBLISHED[simulator]
    arrays = loadmat(data / "pde" / name)
    axes = {"x": arrays["x"].ravel(), "t": arrays[times].ravel()}
    return replace(simulator(), fields={"u": arrays[values].real}, axes=axes)
