"""Judging the best fit: dropping terms that do not matter, and refusing equations that do not explain the data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import sympy

from estigen.arrays import Bools, Floats
from estigen.errors import InputError, NoResultError
from estigen.identify.discovery.library import Library
from estigen.identify.discovery.patches import Patch
from estigen.identify.discovery.pisf import MOST_TERMS, Expansion, Fit
from estigen.identify.discovery.result import Discovery, term_text
from estigen.identify.discovery.search import SLACKS, Selection, Stages, compare
from estigen.identify.discovery.terms import TIME, Formula, Monomial, Quantity, Term
from estigen.identify.discovery.weak import Trajectory

_SMALL = 0.01  # a term's own part, as a share of the left side
_NEGLIGIBLE = 5e-4  # a term's effect on the solution, as a share of its spread
_TOLERATED = 0.03  # the systematic error of an acceptable equation, as a share of the left side or of the field
_DECISIVE = 10.0  # a lead in score
_REMEDY = "Offer the missing term or input, or try the other order of time derivative."


@dataclass(frozen=True)
class Unexplained:
    """Per equation, the RMS errors that noise does not account for."""

    rates: Floats  # in the equation, as a share of its left side
    fields: Floats  # in its field, as a share of the field's spread

    @property
    def largest(self) -> float:
        return float(max(self.rates.max(), self.fields.max()))


def spread(patches: Sequence[Patch], name: str) -> float:
    return float(np.nanstd(np.concatenate([patch.measured.signals[name].ravel() for patch in patches])))


def check_signals(patches: Sequence[Patch], library: Library) -> None:
    """Refuse fields that hold only noise, and offered terms that have no value on the data."""
    for name in library.fields:
        counts = [np.isfinite(patch.measured.signals[name]).sum() for patch in patches]
        noise = np.average([patch.signals[name].noise ** 2 for patch in patches], weights=counts)
        if spread(patches, name) ** 2 < noise * (1.05 + 3 * np.sqrt(2 / sum(counts))):
            raise NoResultError(
                f"No sparse equation explains {name!r}: it looks like noise only, as neighbouring samples are "
                "unrelated. Check the channel, or sample it faster."
            )
    trajectories = [Trajectory.first(patch, library) for patch in patches]
    for term in library.terms:
        if isinstance(term, Formula):
            values = np.concatenate([each.full(term.unguarded(each.value)).ravel() for each in trajectories])
            if np.isnan(values).mean() > 0.3 or (np.abs(values) > 1e100).any():
                raise InputError(f"The term {term.expression} has no finite value on these data. Change or remove it.")


def without_negligible(outcome: Selection) -> Selection:
    """Drop each small term that is barely significant, barely moves the solution, or is lost in what is missed.

    With enough precise samples, even the errors of a solver or a sensor's curvature are statistically significant.
    """
    fit = outcome.fit
    while (support := _one_term_less(fit)) is not None:
        fit = Expansion(fit, fit.support).step(support).converged(8)
    return outcome if fit is outcome.fit else Selection(fit, Expansion(fit, outcome.expansion.offered), outcome.tried)


def _one_term_less(fit: Fit) -> Bools | None:
    small = fit.support & (fit.shares(own=True) < _SMALL)
    if not small.any():
        return None
    harm = np.full(small.shape, np.inf)
    harm[fit.support] = fit.coefficients[fit.support] ** 2 / np.diag(
        Expansion(fit, fit.support).covariance(fit.support)
    )
    patches = [trajectory.patch for trajectory in fit.trajectories]
    precision = [
        spread(patches, name) ** 2 * sum(prod(p.measured.shape) / p.signals[name].noise ** 2 for p in patches)
        for name in fit.setting.library.fields
    ]
    bar = np.maximum(4 * fit.excess, np.array(precision) * (_NEGLIGIBLE * SLACKS[-1] / fit.slack) ** 2)
    worth = np.where(small, harm / np.maximum(bar[:, None], 2 * fit.setting.prices), np.inf)
    return fit.support & (worth != worth.min()) if worth.min() < 1 else None


def unexplained(fit: Fit) -> Unexplained:
    fields, patches = fit.setting.library.fields, [trajectory.patch for trajectory in fit.trajectories]
    if not fit.excess:
        return Unexplained(np.zeros(len(fields)), np.zeros(len(fields)))
    errors = np.vstack([part.equation_errors().reshape(-1, len(fields)) for part in fit.parts])
    moves = []
    for source, name in enumerate(fields):
        pairs = zip(patches, fit.parts, strict=True)
        moved = np.concatenate(
            [(p.signals[name].deviation * part.least_moves[..., source]).ravel() for p, part in pairs]
        )
        moves.append(np.sqrt(np.mean(moved**2) * fit.excess / fit.misfit) / spread(patches, name))
    return Unexplained(np.sqrt(np.mean(errors**2, axis=0)) / fit.setting.scales, np.array(moves))


def check_equations(outcome: Selection, stages: Stages) -> list[str]:
    """Refuse the best equations if they misfit, are not sparse, or stand in for a function that was not offered.

    Returns warnings of what is amiss but small.
    """
    fit, library = outcome.fit, outcome.fit.setting.library
    missed, better = unexplained(fit), _better_probes(outcome, stages)
    remedy = _REMEDY
    if len(better) == 1:
        remedy = f"They fit clearly better with {next(iter(better))}: offer that, or a term like it."
    elif better:
        remedy = f"A blend of {', '.join(better)} fits clearly better: offer the function that it stands for."
    for equation in np.argsort(-missed.rates, kind="stable"):
        left = library.left_sides[equation]
        terms = [library.terms[index] for index in np.flatnonzero(fit.support[equation])]
        if (error := max(missed.rates[equation], missed.fields[equation])) > _TOLERATED:
            cause = f"the best one leaves an error of {error:.0%} that noise does not account for"
        elif fit.drift > 0.1 * max(fit.setting.freedom, fit.misfit):
            cause = "the fit of the best one does not settle"
        elif len(terms) >= (8 if fit.excess else MOST_TERMS):
            cause = f"the best one needs {len(terms)} terms"
        elif variable := _series_variable(terms):
            cause = f"the best one is a power series in {variable}, standing in for some function"
        else:
            continue
        raise NoResultError(f"No sparse equation for {left} explains the data: {cause}. {remedy}")
    if any(share > _TOLERATED for share in better.values()):
        raise NoResultError(f"No sparse equation from the library explains the data. {remedy}")
    return [f"The data fit better with a small term in {term}, which was not offered." for term in better]


def _series_variable(terms: Sequence[Term]) -> Quantity | None:
    """A variable that stands in four or more powers beside the same other factors."""
    families = Counter(
        (variable, tuple(factor for factor in term.factors if factor != variable))
        for term in terms
        if isinstance(term, Monomial)
        for variable in term.variables
    )
    return next((variable for (variable, _), count in families.items() if count >= 4), None)


def with_resolution_checked(found: Discovery) -> Discovery:
    """Where fast signal was taken for noise, warn; and refuse equations that have rivals or fail in simulation."""
    if not found.barely_resolved:
        return found
    if found.rivals or (found.simulation and found.simulation.departs):
        raise NoResultError(
            "No sparse equation explains the data: the samples are too coarse for their sharpest features, and the "
            "best one is in doubt. Sample more finely."
        )
    warning = "The samples barely resolve the signal. The noise level is overrated, and small terms are in doubt."
    return replace(found, warnings=(*found.warnings, warning))


def _better_probes(outcome: Selection, stages: Stages) -> dict[str, float]:
    """The reserve terms in equations that are decisively better, each with its share of the left side."""
    fit, library = outcome.fit, outcome.fit.setting.library
    offered = library.offered(probes=True)
    probes = offered & ~library.offered()
    probed = compare([fit], offered, stages, needing=probes)
    if not (probed.fit.support & probes).any() or probed.fit.lead(fit) < _DECISIVE:
        return {}
    # Among equations that all misfit, the better one says nothing about what is missing.
    if 2 * probed.fit.excess > fit.excess or unexplained(probed.fit).largest > _TOLERATED:
        return {}
    sizes = (without_negligible(probed).fit.shares() * probes).max(axis=0)
    return {term_text(library.terms[index].expression): float(sizes[index]) for index in np.flatnonzero(sizes)}


def with_probes(library: Library, patches: Sequence[Patch]) -> Library:
    """The library and, in reserve, common functions that its polynomials could otherwise imitate unnoticed."""
    known = {term.expression for term in library.terms}
    time, coordinates = Quantity(TIME), [Quantity(axis) for axis in library.space]
    probes = [Formula(axis.symbol, (axis,), 3) for axis in (time, *coordinates)]
    for name, order in library.orders.items() if len(library.fields) <= 4 else ():
        values = np.concatenate([patch.signals[name].values.ravel() for patch in patches])
        field, rate = Quantity(name), Quantity(name, (TIME,))
        probes += [Formula(form, (field,), 3) for form in _functions(field.symbol, *np.quantile(values, [0.02, 0.98]))]
        probes.append(Formula(time.symbol * field.symbol, (time, field), 4))
        if order > 1:
            probes += [Formula(form, (rate,), 3) for form in (sympy.sign(rate.symbol), rate.symbol * abs(rate.symbol))]
    probes = [probe for probe in probes if probe.expression not in known]
    return replace(library, terms=(*library.terms, *probes), probes=len(probes))


def _functions(u: sympy.Symbol, low: float, high: float) -> Iterator[sympy.Expr]:
    if 0.5 < high - low < 100:
        yield from (sympy.sin(u), sympy.cos(u))
    if 0.5 < high - low < 10 and max(-low, high) < 20:
        yield from (sympy.exp(u), sympy.tanh(u))
    if low < -0.1 * high and high > -0.1 * low:
        yield from (abs(u), u * abs(u))
    elif high > 2 * low and high > 0:
        yield sympy.sqrt(abs(u))
        yield from (u**-power for power in (1, 2, 3) if low > 0.05 * high)
        yield from (u / (abs(u) + float(f"{share * high:.2g}")) for share in (0.05, 0.15, 0.4))
