"""What a practitioner would try on logs: ridge regression, gradient boosting and SysIdentPy.

Each gets a small grid of settings, chosen on held-out folds of the training data and then refitted on all of it.
Each returns a function from recordings to estimates.
"""

import warnings

import numpy as np
from scipy.signal import lfilter
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

from estigen.search.folds import fold_of_row

FEATURES = [
    (1, (2, 4, 8, 16, 32)),
    (1, (4, 16, 64, 256)),
    (1, (2, 4, 8, 16, 32, 64, 128, 256, 512)),
    (10, (4, 16, 64)),
    (50, ()),
]
"""Numbers of lags, with the time constants of low-pass filters in samples."""

NARX_ROWS = 20_000


def features(recordings, lags, time_constants):
    runs = []
    for run in range(len(recordings)):
        sensors = recordings.sensors[recordings.rows(run)]
        columns = [sensors[np.maximum(np.arange(len(sensors)) - lag, 0)] for lag in range(lags)]
        for pole in np.exp(-1 / np.array(time_constants)):
            columns.append(lfilter([1 - pole], [1, -pole], sensors, axis=0, zi=pole * sensors[:1])[0])
        runs.append(np.hstack(columns))
    return np.vstack(runs)


def tuned(train, fit, grid, tried_folds=1):
    """`fit(rows, *settings)` for the settings with the lowest error on the last few of five folds."""
    folds = fold_of_row(train, 5)
    known = train.scored & np.isfinite(train.targets[:, 0])

    def error(settings):
        squares = 0.0
        for fold in np.unique(folds)[-tried_folds:]:
            errors = fit(known & (folds != fold), *settings)(train) - train.targets[:, 0]
            squares += np.sum(errors[known & (folds == fold)] ** 2)
        return np.nan_to_num(squares, nan=np.inf)

    with warnings.catch_warnings(action="ignore"):
        return fit(known, *min(grid, key=error))


def regression(train, models, tried_folds=1):
    def fit(rows, model, lags, time_constants):
        fitted = model().fit(features(train, lags, time_constants)[rows], train.targets[rows, 0])
        return lambda recordings: fitted.predict(features(recordings, lags, time_constants))

    return tuned(train, fit, [(model, *choice) for model in models for choice in FEATURES], tried_folds)


def ridge(train):
    models = [lambda a=alpha: make_pipeline(StandardScaler(), Ridge(a)) for alpha in (0.01, 1, 100)]
    return regression(train, models, tried_folds=5)


def boosting(train):
    return regression(
        train, [lambda: HistGradientBoostingRegressor(max_iter=200, early_stopping=False, random_state=0)]
    )


def sysidentpy(train):
    """FROLS on the longest unbroken stretch, since it takes one record. It runs freely from the training mean."""
    level = np.nanmean(train.targets)
    offset, scale = train.sensors.mean(axis=0), train.sensors.std(axis=0)

    def fit(rows, lags, degree, terms):
        run = np.bincount(train.run_of_row[rows]).argmax()
        stretch = np.flatnonzero(rows & (train.run_of_row == run))[:NARX_ROWS]
        inputs = train.sensors.shape[1]
        model = FROLS(
            ylag=lags,
            xlag=[list(range(1, lags + 1))] * inputs if inputs > 1 else lags,
            order_selection=False,
            n_terms=terms,
            estimator=LeastSquares(),
            basis_function=Polynomial(degree),
        )

        def ahead(sensors):
            # Its lags start at 1, so the sensors move up by one to let it see the present sample as the others do.
            return (np.vstack([sensors[1:], sensors[-1:]]) - offset) / scale

        model.fit(X=ahead(train.sensors[stretch]), y=train.targets[stretch] - level)

        def predict(recordings):
            runs = [ahead(recordings.sensors[recordings.rows(run)]) for run in range(len(recordings))]
            with np.errstate(all="ignore"):
                return level + np.vstack([model.predict(X=x, y=np.zeros((model.max_lag, 1))) for x in runs])[:, 0]

        return predict

    return tuned(train, fit, [(2, 1, 4), (2, 2, 6), (2, 2, 12), (3, 3, 10), (3, 3, 20), (4, 3, 40)])


PEERS = {"ridge": ridge, "gradient boosting": boosting, "SysIdentPy": sysidentpy}
