"""plars as a scikit-learn regressor."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from estigen.arrays import Bools, Floats, Ints
from estigen.regression.plars.centring import candidate_centres, sparsest_centre
from estigen.regression.plars.monomials import Polynomial
from estigen.regression.plars.path import Settings, fit_path, refit

_MOST_ROWS = 20_000
_FEWEST_HELD_OUT = 10


class PlarsRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Sparse polynomial regression that never forms the matrix of candidate terms.

    Minimises `sum((y - intercept_ - sum_k coef_[k] * prod((X - center_) ** powers_[k]))**2)` over a few monomials.
    Their number is chosen on held-out data, and the coefficients are then fitted on all rows.

    Parameters
    ----------
    degree : int
        The highest total degree of a term.
    max_terms : int
        The most terms, not counting the intercept.
    validation_fraction : float
        The share of the groups, or without groups the last share of the rows, on which the size is chosen. With 0,
        or too few rows, every statistically significant term is kept.
    random_state : int, RandomState or None
        Seeds the windows of rows on which candidates are screened.

    Attributes
    ----------
    powers_ : (terms, features) exponents of `X - center_`.
    coef_ : (terms,) coefficients.
    intercept_ : float
    center_ : (features,), zero unless shifting a variable gives a better or sparser fit.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> model = PlarsRegressor(degree=3).fit(X, 1 + 2 * X[:, 0] * X[:, 2] ** 2)
    >>> model.powers_.tolist(), model.coef_.round(6).tolist()
    ([[1, 0, 2]], [2.0])
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self, degree: int = 3, *, max_terms: int = 200, validation_fraction: float = 0.2, random_state: Any = 0
    ) -> None:
        self.degree = degree
        self.max_terms = max_terms
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit to (rows, features) and (rows,). Rows with the same label in `groups` are held out together."""
        check_scalar(self.degree, "degree", Integral, min_val=1)
        check_scalar(self.max_terms, "max_terms", Integral, min_val=1)
        check_scalar(
            self.validation_fraction, "validation_fraction", Real, min_val=0, max_val=1, include_boundaries="left"
        )
        data, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        target = target.astype(np.float64)
        check_consistent_length(data, groups)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        rng = np.random.default_rng(seed)
        held_out = _held_out(len(data), groups, self.validation_fraction, rng)
        training = _some(~held_out, rng)
        validation = _some(held_out, rng) if held_out.any() else training
        settings = Settings(int(self.degree), int(self.max_terms), seed=seed)

        best = _Trials(data[training], target[training], data[validation], target[validation], settings).best()
        polynomial = refit(best.polynomial.powers, data - best.centre if best.centre.any() else data, target)
        self.center_, self.powers_ = best.centre, polynomial.powers
        self.coef_, self.intercept_ = polynomial.coefficients, polynomial.intercept
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """The polynomial's values on (rows, features)."""
        check_is_fitted(self)
        data = validate_data(self, X, dtype=np.float64, reset=False)
        return Polynomial(self.powers_, self.coef_, self.intercept_)(data - self.center_)


def _held_out(rows: int, groups: ArrayLike | None, share: float, rng: np.random.Generator) -> Bools:
    held_out = np.arange(rows) >= rows * (1 - share)
    if groups is not None and share > 0:
        labels, group_of_row = np.unique(column_or_1d(groups), return_inverse=True)
        if len(labels) > 1:
            count = np.clip(round(share * len(labels)), 1, len(labels) - 1)
            held_out = np.isin(group_of_row, rng.permutation(len(labels))[:count])
    return held_out if _FEWEST_HELD_OUT <= held_out.sum() <= rows - _FEWEST_HELD_OUT else np.zeros(rows, dtype=bool)


def _some(mask: Bools, rng: np.random.Generator) -> Ints:
    rows = np.flatnonzero(mask)
    return rows if len(rows) <= _MOST_ROWS else np.sort(rng.choice(rows, _MOST_ROWS, replace=False))


@dataclass(frozen=True)
class _Trial:
    centre: Floats
    polynomial: Polynomial
    squared_errors: Floats


@dataclass(frozen=True)
class _Trials:
    """Paths about several centres, judged on the held-out rows."""

    data: Floats
    target: Floats
    held_data: Floats
    held_target: Floats
    settings: Settings

    def best(self) -> _Trial:
        trials = [self._about(centre) for centre in candidate_centres(self.data)]
        if len(trials) > 1:
            shifted = self._simplest(trials[1:])
            centre = sparsest_centre(shifted.polynomial, shifted.centre, self.data, self.target)
            if not any(np.array_equal(centre, trial.centre) for trial in trials):
                trials.append(self._about(centre))
        return self._simplest(trials)

    def _about(self, centre: Floats) -> _Trial:
        path = fit_path(self.data - centre, self.target, self.settings)
        squares = (path.predict(self.held_data - centre) - self.held_target[:, None]) ** 2
        step = int(np.argmax(self._near_best(squares)))
        return _Trial(centre, path[step], squares[:, step])

    def _simplest(self, trials: list[_Trial]) -> _Trial:
        trials = sorted(trials, key=lambda trial: len(trial.polynomial))
        squares = np.column_stack([trial.squared_errors for trial in trials])
        return trials[int(np.argmax(self._near_best(squares, standard_errors=2)))]

    def _near_best(self, squares: Floats, standard_errors: float = 1) -> Bools:
        """Which columns of (rows, models) the held-out rows cannot tell from the best."""
        means = squares.mean(axis=0)
        excess = squares - squares[:, [means.argmin()]]
        # A gap that rests on a few rows is always within its own standard error, however large: hence the cap.
        doubt = np.minimum(standard_errors * excess.std(axis=0) / np.sqrt(len(squares)), 0.1 * means.min())
        near: Bools = excess.mean(axis=0) <= doubt + 1e-22 * np.mean(self.held_target**2)
        return near
