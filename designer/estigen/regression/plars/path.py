"""The plars search: nominate terms, select exactly among them, and repeat on the new residual."""

from dataclasses import dataclass
from math import comb, inf, log

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.errors import InputError
from estigen.regression.plars.monomials import (
    Polynomial,
    all_factors,
    combine,
    powers_of,
    table_blocks,
    tabulate,
    with_constant,
)
from estigen.regression.plars.pricing import Prices, TermCost, TermCount
from estigen.regression.plars.screening import best_aligned, best_neighbours, distinct, screening_rows
from estigen.regression.stepwise import Stepwise

MOST_CANDIDATES = 200_000_000
HIGHEST_DEGREE = 15
_WHOLE_POOL = 300
_NOMINEES = 100


@dataclass(frozen=True)
class Settings:
    """The limits of one search.

    `max_cost` is in the units of `cost`. `ridge` penalises the squared coefficient of each term scaled to unit norm,
    which keeps large terms from cancelling. Selection sees at most `max_rows` rows, drawn at random. A round
    nominates terms and adds up to 24 of them, or more once the polynomial is large.
    """

    degree: int
    max_terms: int = 200
    max_cost: float = inf
    cost: TermCost = TermCount
    ridge: float = 0.0
    max_rows: int = 20_000
    max_rounds: int = 40
    seed: int = 0


@dataclass(frozen=True)
class Path:
    """Polynomials of rising cost and falling training error, from the constant on. `path[k]` is the k-th.

    `coefficients` is (terms, steps), over the `powers` that any step uses. `errors` are mean squares.
    """

    powers: Ints
    coefficients: Floats
    intercepts: Floats
    costs: Floats
    errors: Floats

    def __len__(self) -> int:
        return len(self.costs)

    def __getitem__(self, step: int) -> Polynomial:
        used = np.flatnonzero(self.coefficients[:, step])
        return Polynomial(self.powers[used], self.coefficients[used, step], float(self.intercepts[step]))

    def predict(self, data: Floats) -> Floats:
        """Every step's values on (rows, variables), as (rows, steps)."""
        return combine(data, self.powers, self.coefficients) + self.intercepts


def fit_path(data: Floats, target: Floats, settings: Settings, carrier: Floats | None = None) -> Path:
    """Sparse polynomials `p` that minimise `sum((target - carrier * p(data))**2)`.

    `data` is (rows, variables), finite, and used about the origin as given: centre it first where that helps.
    `carrier` defaults to one. For weights `w`, pass `sqrt(w) * target` and the carrier `sqrt(w)`.
    """
    _check_size(data.shape[1], settings.degree)
    rng = np.random.default_rng(settings.seed)
    rows = _window(len(data), settings.max_rows, rng)
    search = _Search(data[rows], target[rows], np.ones(len(rows)) if carrier is None else carrier[rows], settings, rng)
    return search.run()


def refit(powers: Ints, data: Floats, target: Floats, ridge: float = 0.0) -> Polynomial:
    """Least squares for the given terms on any number of rows, in constant memory. `ridge` is as in `Settings`."""
    means = np.sum([table.sum(axis=1) for _, table in table_blocks(data, powers)], axis=0) / len(data)
    gram, moments = np.zeros((len(powers), len(powers))), np.zeros(len(powers))
    level = float(target.mean())
    for rows, table in table_blocks(data, powers):
        table -= means[:, None]
        gram += table @ table.T
        moments += table @ (target[rows] - level)
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    inverse = np.linalg.pinv(gram / np.outer(norms, norms) + ridge * np.eye(len(powers)), hermitian=True)
    coefficients = inverse @ (moments / norms) / norms
    # One step of refinement on the true residual wins back the digits that the normal equations lose.
    moments = -ridge * coefficients * norms**2
    for rows, table in table_blocks(data, powers):
        table -= means[:, None]
        moments += table @ (target[rows] - level - coefficients @ table)
    coefficients += inverse @ (moments / norms) / norms
    return Polynomial(powers, coefficients, level - float(coefficients @ means))


def _check_size(variables: int, degree: int) -> None:
    if not 1 <= degree <= HIGHEST_DEGREE:
        raise InputError(f"The degree is {degree}. Choose one from 1 to {HIGHEST_DEGREE}.")
    if (candidates := comb(variables + degree, degree)) > MOST_CANDIDATES:
        raise InputError(
            f"{variables} variables at degree {degree} give {candidates:,} candidate terms, and the limit is "
            f"{MOST_CANDIDATES:,}. Lower the degree or use fewer variables."
        )


def _window(rows: int, most: int, rng: np.random.Generator) -> Ints:
    return np.arange(rows) if rows <= most else np.sort(rng.choice(rows, most, replace=False))


@dataclass(frozen=True)
class _Visited:
    factors: Ints
    coefficients: Floats
    intercept: float
    cost: float
    error: float


@dataclass(frozen=True)
class _Pool:
    """Nominated terms, with the means and norms that were taken out of their columns, and a fit among them."""

    factors: Ints
    means: Floats
    norms: Floats
    prices: Prices
    fit: Stepwise


class _Search:
    def __init__(
        self, data: Floats, target: Floats, carrier: Floats, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.settings, self.rng, self.carrier = settings, rng, carrier
        self.base = with_constant(data)
        self.live = _informative(self.base)
        self.variables = data.shape[1]
        self.base = self.base[np.concatenate([[0], self.live + 1])]
        self.scales = np.sqrt(np.mean(self.base**2, axis=1))
        self.base /= self.scales[:, None]
        self.level = float(carrier @ target / (carrier @ carrier))
        self.target = target - self.level * carrier
        self.rounding = 1e-26 * float(target @ target) + 1e-300
        self.candidates = comb(len(self.live) + settings.degree, settings.degree)
        # A term must beat the luckiest useless candidate: the largest of n chi-squared values is near 2 log n.
        self.bar = (2 * log(self.candidates) + 2) / len(target)
        self.max_terms = min(settings.max_terms, len(target) - 1)
        no_terms = np.zeros((0, settings.degree), dtype=np.int64)
        self.visited = [_Visited(no_terms, np.zeros(0), self.level, 0.0, float(self.target @ self.target))]

    def run(self) -> Path:
        model = self.visited[0]
        if not len(self.live) or model.error <= self.rounding or self.max_terms < 1:
            return self._path(model)
        for _ in range(self.settings.max_rounds):
            pool = self._pool(model)
            self._grow(pool, max(24, 3 * len(model.factors) // 4))
            full = self._prune(pool)
            previous, model = model, self._visit(pool)
            progress = log((previous.error + self.rounding) / (model.error + self.rounding))
            if progress - self.bar * (len(model.factors) - len(previous.factors)) <= (0.1 if full else self.bar / 2):
                break
        while len(pool.fit.chosen):
            self._drop_weakest(pool)
            self._visit(pool)
        return self._path(model)

    def _pool(self, model: _Visited) -> _Pool:
        own, _, own_norms = self._columns(model.factors)
        residual = self.target - (model.coefficients * own_norms) @ own
        factors = distinct(np.vstack([model.factors, self._nominees(model.factors, residual)]))
        factors = factors[factors.any(axis=1)]
        columns, means, norms = self._columns(factors)
        ridge, start = self.settings.ridge, model.coefficients * own_norms
        gram, moments = columns @ columns.T, columns @ residual
        gram[np.diag_indices_from(gram)] += ridge
        moments[: len(start)] -= ridge * start
        fit = Stepwise(gram, moments, float(residual @ residual + ridge * start @ start)).resume(start)
        return _Pool(factors, means, norms, self.settings.cost(self._powers(factors)), fit)

    def _columns(self, factors: Ints) -> tuple[Floats, Floats, Floats]:
        """The terms' columns, orthogonal to the intercept's and of unit norm, then their means and norms."""
        columns = tabulate(self.base, factors)
        weights = self.carrier**2
        means = columns @ weights / weights.sum()
        columns -= means[:, None]
        columns *= self.carrier
        norms = np.sqrt(np.einsum("ij,ij->i", columns, columns))
        norms[norms <= 1e-13 * np.abs(means) * np.sqrt(weights.sum())] = inf  # a constant, such as a sign squared
        columns *= 1 / norms[:, None]
        return columns, means, norms

    def _nominees(self, chosen: Ints, residual: Floats) -> Ints:
        degree, variables = self.settings.degree, len(self.live)
        if self.candidates <= _WHOLE_POOL + len(chosen):
            return all_factors(variables, degree)
        count = _NOMINEES + len(chosen) // 2
        rows = _window(len(residual), screening_rows(variables, degree), self.rng)
        aligned = best_aligned(self.base.take(rows, axis=1), self.carrier[rows], residual[rows], degree, count)
        rows = _window(len(residual), 1000 + 16 * len(chosen), self.rng)
        base = self.base.take(rows, axis=1)
        return np.vstack([best_neighbours(base, self.carrier[rows], residual[rows], chosen, count, self.rng), aligned])

    def _grow(self, pool: _Pool, count: int) -> None:
        """Add terms, significant or not, since a pair may help where neither does alone."""
        fit = pool.fit
        simplest_first = 1 - 1e-7 * np.count_nonzero(pool.factors, axis=1)
        size = min(len(fit.chosen) + count, self.max_terms + 8, len(self.target) - 1)
        for _ in range(2 * count):
            if len(fit.chosen) >= size or fit.exhausted or fit.error <= self.rounding:
                return
            gains = fit.gains()
            best = int(np.argmax(gains * simplest_first / pool.prices.marginal(fit.chosen)))
            if gains[best] <= 0:
                return
            fit.toggle(best)
            while len(fit.chosen) > 1 and fit.losses().min() < 0.1 * gains[best]:
                fit.toggle(fit.weakest())
            if self._visit(pool).cost > 1.1 * self.settings.max_cost + 8:
                return

    def _prune(self, pool: _Pool) -> bool:
        """Drop terms until all are significant and within the limits. True if a limit made any go."""
        fit, full = pool.fit, False
        while len(chosen := fit.chosen):
            if fit.losses().min() < self.bar * fit.error + self.rounding:
                fit.toggle(fit.weakest())
            elif len(chosen) > self.max_terms or pool.prices.total(chosen) > self.settings.max_cost:
                self._drop_weakest(pool)
                full = True
            else:
                break
        return full

    def _drop_weakest(self, pool: _Pool) -> None:
        pool.fit.toggle(pool.fit.weakest(pool.prices.marginal(pool.fit.chosen)))

    def _visit(self, pool: _Pool) -> _Visited:
        chosen = pool.fit.chosen
        coefficients = pool.fit.coefficients / pool.norms[chosen]
        intercept = self.level - float(coefficients @ pool.means[chosen])
        self.visited.append(
            _Visited(pool.factors[chosen], coefficients, intercept, pool.prices.total(chosen), pool.fit.error)
        )
        return self.visited[-1]

    def _powers(self, factors: Ints) -> Ints:
        return powers_of(np.concatenate([[0], self.live + 1])[factors], self.variables)

    def _path(self, last: _Visited) -> Path:
        """The visited models that no cheaper one beats, up to the last."""
        front = [self.visited[0]]
        for model in sorted(self.visited, key=lambda model: (model.cost, model.error)):
            allowed = len(model.factors) <= self.max_terms and front[-1].cost < model.cost <= last.cost
            if allowed and model.error < front[-1].error:
                front.append(model)
        factors, places = np.unique(np.vstack([model.factors for model in front]), axis=0, return_inverse=True)
        steps = np.repeat(np.arange(len(front)), [len(model.factors) for model in front])
        coefficients = np.zeros((len(factors), len(front)))
        coefficients[places.ravel(), steps] = np.concatenate([model.coefficients for model in front])
        powers = self._powers(factors)
        order = np.lexsort((*-powers.T[::-1], powers.sum(axis=1)))
        return Path(
            powers[order],
            (coefficients / self.scales[factors].prod(axis=1)[:, None])[order],
            np.array([model.intercept for model in front]),
            np.array([model.cost for model in front], dtype=np.float64),
            np.array([model.error for model in front]) / len(self.target),
        )


def _informative(base: Floats) -> Ints:
    """The variables that are neither constant nor a copy of an earlier one."""
    firsts: dict[bytes, int] = {}
    for variable, values in enumerate(base[1:]):
        if np.ptp(values) > 1e-14 * abs(values[0]):
            firsts.setdefault(values.tobytes(), variable)
    return np.array(list(firsts.values()), dtype=np.int64)
