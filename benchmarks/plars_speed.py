"""plars beside scikit-learn's OMP and LassoLarsCV and beside abess, each with its feature expansion.

Every fit runs in a process of its own, which gives its peak memory. Imports and making the data are not timed.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from math import comb

import numpy as np

from benchmarks.common import table

TRUE_TERMS = 19


def sparse_problem(rows, variables, degree, noise=0.05, seed=0):
    """Normal variables, and a polynomial of random terms that each matter alike. Returns X, y and the terms."""
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(rows, variables))
    terms = set()
    while len(terms) < TRUE_TERMS:
        factors = rng.integers(variables, size=1 + len(terms) % degree)
        terms.add(tuple(np.bincount(factors, minlength=variables).tolist()))
    target = np.zeros(rows)
    for term in sorted(terms):
        column = np.prod([data[:, variable] ** power for variable, power in enumerate(term) if power], axis=0)
        target += rng.choice([-1, 1]) * rng.uniform(0.5, 2) * column / column.std()
    return data, target + noise * target.std() * rng.normal(size=rows), terms


def plars():
    from estigen.regression.plars.regressor import PlarsRegressor

    return lambda data, target, degree: PlarsRegressor(degree).fit(data, target).powers_


def expanded(model):
    from sklearn.preprocessing import PolynomialFeatures

    def fit(data, target, degree):
        expansion = PolynomialFeatures(degree, include_bias=False, order="F")
        columns = expansion.fit_transform(data)
        columns /= np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(columns))
        return expansion.powers_[np.flatnonzero(model.fit(columns, target).coef_)]

    return fit


def omp():
    from sklearn.linear_model import OrthogonalMatchingPursuit

    return expanded(OrthogonalMatchingPursuit(n_nonzero_coefs=TRUE_TERMS))


def lasso_lars():
    from sklearn.linear_model import LassoLarsCV

    return expanded(LassoLarsCV())


def abess():
    from abess import LinearRegression

    return expanded(LinearRegression(support_size=[TRUE_TERMS]))


METHODS = {
    "plars": plars,
    "OMP, told the size": omp,
    "abess, told the size": abess,
    "LassoLarsCV": lasso_lars,
}


def measure(method, rows, variables, degree):
    warnings.simplefilter("ignore")
    fit = METHODS[method]()
    data, target, truth = sparse_problem(rows, variables, degree)
    start, start_cpu = time.perf_counter(), time.process_time()
    found = set(map(tuple, fit(data, target, degree).tolist()))
    seconds, cpu = time.perf_counter() - start, time.process_time() - start_cpu
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return [seconds, cpu, megabytes, len(found & truth), len(found - truth)]


def row(method, rows, variables, degree):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        figures = pool.apply(measure, (method, rows, variables, degree))
    return [method, rows, f"{variables}, {degree}", comb(variables + degree, degree), *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["peers", "scale"], help="run one of the two tables")
    parser.add_argument("--lasso", action="store_true", help="add LassoLarsCV, which is slow")
    options = parser.parse_args()
    header = ["method", "rows", "variables, degree", "candidates", "seconds", "CPU seconds", "peak MB"]
    header += [f"true terms (of {TRUE_TERMS})", "false terms"]
    if options.only != "scale":
        cases = [(method, 5000, 30, degree) for degree in (3, 4) for method in METHODS if method != "LassoLarsCV"]
        cases[3:3] = [("LassoLarsCV", 5000, 30, 3)] * options.lasso
        table(header, (row(*case) for case in cases))
    if options.only != "peers":
        sizes = [(5000, 33, 5), (5000, 63, 5), (100_000, 30, 4), (1_000_000, 30, 4)]
        table(header, (row("plars", *size) for size in sizes))


if __name__ == "__main__":
    main()
