"""Calibrating the 95 % error bound, and checking it on other data."""

import numpy as np

from estigen.search.scoring import Errors

COVERAGE = 0.95
_FEWEST_VALID = 20
"""Fewer samples have no 95th percentile."""


def rarely_valid(errors: Errors, target: str) -> bool:
    return errors.count(target, errors.valid) < _FEWEST_VALID


def error_bound(errors: Errors, target: str) -> float:
    """The size that the error stays under on 95 % of the valid samples; if those are too few, of the scored ones."""
    where = errors.scored if rarely_valid(errors, target) else errors.valid
    sizes = np.abs(errors.errors[:, errors.columns[target]])
    known = sizes[where][np.isfinite(sizes[where])]
    if not len(known):
        return 0.0
    # Samples of one run err together, so the uncertainty of the coverage is that between runs.
    shares, counts = errors.mean_by_run(sizes <= np.quantile(known, COVERAGE), target, where)
    standard_error = np.linalg.norm(counts * (shares - COVERAGE)) / counts.sum()
    return float(np.quantile(known, COVERAGE + min(0.7 * standard_error, 0.02)))


def coverage(errors: Errors, target: str, bound: float) -> float:
    """The share of the valid samples whose error is within the bound; NaN if none is valid."""
    within = np.abs(errors.errors[:, errors.columns[target]]) <= bound
    shares, counts = errors.mean_by_run(within, target, errors.valid)
    return float(np.average(shares, weights=counts)) if counts.any() else float("nan")
