"""A plant with fields or long vectors, reduced to a few modes and a model of how they move, from simulated scenarios.

The modes are the combinations of the whole state that say most about the targets and the sensors, now and later. The
state here includes the inputs, the uncertain parameters and the sensors' biases.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.data.recordings import Recordings
from estigen.families.reduced_order.core import features
from estigen.model.lines import Lines
from estigen.regression.stepwise import Stepwise
from estigen.search.problem import Problem
from estigen.spec.elements import wholes

MOST_MODES = 48
_COMPONENTS = 80
"""Of each field or vector, before the modes are chosen among them."""
_FITTED_ROWS = 24_000
_MULTIPLIED_MODES = 20
_WORTHWHILE = 0.02
"""The share of one direction's unexplained variance that a product must explain."""


@dataclass(frozen=True)
class Reduced:
    """`transition` gives the next modes and `sensing` the sensors, both from `features(modes, products)`."""

    products: Ints
    transition: Floats
    sensing: Floats


def fitted(terms: Floats, values: Floats, ridge: float = 1e-10) -> Floats:
    """The least-squares matrix that gives rows of values from rows of terms."""
    return solved(terms.T @ terms, terms.T @ values, ridge)


def solved(gram: Floats, moments: Floats, ridge: float) -> Floats:
    return np.linalg.solve(gram + np.diag(ridge * np.diag(gram) + 1e-300), moments).T


def principal(values: Floats, count: int) -> Floats:
    """Up to `count` principal components of the rows, each of unit variance. Those lost in rounding are left out."""
    from sklearn.utils.extmath import randomized_svd

    mean = values.mean(axis=0)
    sample = values[:: 1 + values.size // 4_000_000 | 1] - mean
    _, sizes, directions = randomized_svd(sample, min(count, *sample.shape), n_iter=2, random_state=0)
    kept = sizes > 1e-6 * sizes[0] + 1e-9 * np.sqrt(len(sample)) * np.abs(mean).max()
    axes = directions[kept].T * (np.sqrt(len(sample)) / sizes[kept])
    components: Floats = values @ axes - mean @ axes
    return components


def noiseless(problem: Problem) -> Floats:
    """The sensors with their bias, but without noise."""
    truth = problem.train.known_truth
    sensors: Floats = truth.clean + truth.biases[problem.train.run_of_row]
    return sensors


def ranked_modes(problem: Problem, lines: Lines) -> Floats:
    """(rows, modes), the most telling first. Their sizes show how much each tells."""
    train, truth = problem.train, problem.train.known_truth
    states, inputs = truth.states, truth.inputs
    drawn = [*(truth.parameters[symbol.name] for symbol in lines.model.parameters), *truth.biases.T]
    lumped = {symbol.name: row for row, symbol in enumerate(lines.model.states)}
    groups = [states[:, lumped[names[0]] : lumped[names[-1]] + 1] for names in wholes(lumped).values()]
    groups += [states[:, rows] for rows in lines.groups[len(lumped) :]]
    groups += [inputs[:, [rows] if isinstance(rows, int) else rows] for rows in lines.input_rows.values()]
    groups += [values[train.run_of_row, None] for values in drawn]
    whole = np.hstack([principal(group, _COMPONENTS) for group in groups])
    outputs = [train.targets[:, span] for span in problem.spec.target_spans.values()]
    outputs += np.hsplit(noiseless(problem), len(problem.spec.sensors))
    told = np.hstack([_normalised(output) for output in outputs])
    leads = [0, *(lead for lead in (1, 2, 4, 8, 16, 32, 64) if 4 * lead <= train.lengths.max())]
    maps = []
    for lead in leads:
        rows = rows_before(train, lead)
        # A little ridge keeps a faint component from explaining what is only chance in these scenarios.
        maps.append(fitted(whole[rows], told[rows + lead], 1e-6) / np.sqrt(len(leads) if lead else 1))
    prediction = np.linalg.qr(np.vstack(maps)).R
    sample = whole[rows_before(train, 0)] @ prediction.T
    variances, directions = np.linalg.eigh(sample.T @ sample)
    kept = np.flatnonzero(variances > 1e-10 * variances.max(initial=0.0))[::-1][:MOST_MODES]
    modes: Floats = whole @ (prediction.T @ directions[:, kept])
    return modes


def rows_before(recordings: Recordings, lead: int) -> Ints:
    """A sample of the rows that have `lead` more after them in their run."""
    rows = np.flatnonzero(recordings.sample_of_row + lead < recordings.lengths[recordings.run_of_row])
    return np.sort(np.random.default_rng(0).permutation(rows)[:_FITTED_ROWS])


def best_products(modes: Floats, following: Floats, others: Floats, most: int) -> Ints:
    """Pairs of modes, by forward selection, whose products best explain what a linear map leaves of the values.

    Residuals are whitened, since a direction that is unpredictable, as a stepping input is, would hide the rest.
    """
    pairs = np.column_stack(np.triu_indices(min(modes.shape[1], _MULTIPLIED_MODES)))
    step = 1 + len(modes) // 8000
    modes, values = modes[::step], np.hstack([following, others / (others.std(axis=0) + 1e-300)])[::step]
    linear = np.linalg.qr(features(modes, pairs[:0]))[0]
    products = modes[:, pairs[:, 0]] * modes[:, pairs[:, 1]]
    products, values = (each - linear @ (linear.T @ each) for each in (products, values))
    variances, directions = np.linalg.eigh(values.T @ values)
    values = values @ directions / np.sqrt(np.abs(variances) + 1e-8 * len(values))
    fit = Stepwise(products.T @ products, products.T @ values, tolerance=1e-6)
    return pairs[list(islice(fit.forward(_WORTHWHILE), most))]


def reduced(modes: Floats, sensors: Floats, rows: Ints, products: Ints) -> Reduced:
    maps = fitted(features(modes[rows], products), np.hstack([modes[rows + 1], sensors[rows]]))
    return Reduced(products, maps[: modes.shape[1]], maps[modes.shape[1] :])


def _normalised(values: Floats) -> Floats:
    """The leading components, with a total variance of one."""
    components = principal(values, MOST_MODES)
    sample = slice(None, None, 1 + len(values) // 4000 | 1)
    sizes = np.linalg.norm(fitted(components[sample], (values[sample] - values.mean(axis=0))), axis=0)
    scaled: Floats = components * sizes / (np.linalg.norm(sizes) or 1.0)
    return scaled
