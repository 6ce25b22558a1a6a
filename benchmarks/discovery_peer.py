"""PySINDy's weak form on the same data and the same kind of library."""

import warnings

import numpy as np
import pysindy
import sympy
from scipy.signal import savgol_filter

from benchmarks.common import timed


def weak_fit(system, noise, seed, domains):
    """One fit with the default optimiser: its seconds, and the worst error at the best of 30 thresholds, or None.

    The threshold is picked knowing the answer. PySINDy wants first-order systems, so an oscillator's rate comes from a
    Savitzky-Golay filter, and `cos(t)` is a further variable.
    """
    u, t = system.measured(noise, seed)["fields"]["u"], system.axes["t"]
    columns = {"u": u}
    if system.order == 2:
        columns["u_t"] = savgol_filter(u, 21, 4, deriv=1, delta=t[1] - t[0])
    if system.terms:
        columns["forcing"] = np.cos(t)
    data = np.stack(list(columns.values()), axis=-1)
    grid = np.stack(np.meshgrid(*system.axes.values(), indexing="ij"), axis=-1) if u.ndim > 1 else t

    def fit():
        np.random.seed(seed)
        powers = pysindy.PolynomialLibrary(3 if system.terms else 5, include_bias=False)
        library = pysindy.WeakPDELibrary(powers, 4 * (u.ndim > 1), grid, include_bias=True, K=domains)
        return library, pysindy.SINDy(feature_library=library).fit(data, t=t, feature_names=list(columns))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (library, model), seconds = timed(fit)
        design, rates = model.optimizer.Theta_, np.asarray(library.convert_u_dot_integral(data))[:, system.order - 1]
        terms, errors = [_term(name) for name in model.get_feature_names()], []
        for threshold in np.geomspace(1e-3, 3, 30):
            values = pysindy.STLSQ(threshold).fit(np.asarray(design), rates).coef_.ravel()
            found = {term: value for term, value in zip(terms, values, strict=True) if value}
            if (error := system.errors(dict.fromkeys(system.truth, found))) is not None:
                errors.append(np.abs(error).max())
    return seconds, min(errors, default=None)


def _term(name):
    """PySINDy's `u^2u_11` or `u^2 u_t` as SymPy prints it."""
    product = sympy.S.One
    for factor in name.replace("u_1", " u_1").split():
        base, _, power = factor.partition("^")
        if base != "1":
            symbol = sympy.cos(sympy.Symbol("t")) if base == "forcing" else sympy.Symbol(base.replace("1", "x"))
            product *= symbol ** int(power or 1)
    return str(product)
