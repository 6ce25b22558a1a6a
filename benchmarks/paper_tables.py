"""The tables of M. Alamir, "On polynomial explicit partial estimator design for nonlinear systems with parametric
uncertainties": both plants, both targets and the seven cells of dispersion and noise, with the paper's windows.

Every figure is p80 on test scenarios: the 80th percentile of the absolute error over the median absolute target.
"""

import argparse
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import table
from estigen.building.pipeline import design_from
from estigen.building.sources import sources_of
from estigen.data.recordings import summarise
from estigen.regression.plars.regressor import PlarsRegressor
from estigen.spec.reader import read_document, spec_from

EXAMPLES = Path(__file__).parents[1] / "examples"
CELLS = [(0.0, 0.0), (0.0, 0.025), (0.0, 0.05), (0.05, 0.025), (0.05, 0.05), (0.1, 0.025), (0.1, 0.05)]
SEEDS = (0, 1, 2)
HELD_OUT_ROWS = 20_000


@dataclass(frozen=True)
class Setting:
    """The paper's choices for a plant, and its printed p80 for the second state in each cell."""

    samples: int
    stride: int
    degree: int
    training_scenarios: int
    training_rows: int
    printed: tuple[float, ...]


PAPER = {
    "throttle": Setting(15, 2, 1, 50, 6800, (0.0, 0.1, 0.16, 0.16, 0.2, 0.28, 0.31)),
    "lorenz": Setting(5, 10, 5, 125, 2200, (0.01, 0.05, 0.09, 0.06, 0.1, 0.05, 0.09)),
}


def cell_spec(plant, cell, seed, method="window"):
    document, setting = read_document(EXAMPLES / f"{plant}.toml"), PAPER[plant]
    for parameter in document["parameters"].values():
        if isinstance(parameter, dict):
            parameter["rel_std"] = cell[0]
    for sensor in document["sensors"].values():
        sensor["noise_rel"] = cell[1]
    design = {"method": method}
    if method == "window":
        design |= {"window": {"samples": setting.samples, "stride": setting.stride}, "degree": setting.degree}
    return spec_from(document | {"seed": seed, "design": design}, EXAMPLES / f"{plant}.toml")


def built(spec):
    """The build, and each target's p80 as its C scores."""
    result = design_from(spec, EXAMPLES / f"{spec.name}.toml", Path("unused"))
    assert not result.failure, result.failure
    return result, np.array([summary.relative_p80 for summary in result.assessment.errors.summaries().values()])


def windows(recordings, setting, count=None):
    """The standard window at `count` random scored rows, the targets there, and each row's scenario."""
    rows = np.flatnonzero(recordings.scored)
    if count and count < len(rows):
        rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    lags = setting.stride * np.arange(setting.samples)
    features = recordings.sensors[rows[:, None] - lags].reshape(len(rows), -1)
    return features, recordings.targets[rows], recordings.run_of_row[rows]


def p80(estimates, truth):
    return summarise(estimates - truth, truth).relative_p80


def dense_p80(sources, setting):
    """Least squares on every monomial, with ten times the paper's rows."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    features, targets, _ = windows(sources.problem.train, setting, 10 * setting.training_rows)
    expansion = make_pipeline(StandardScaler(), PolynomialFeatures(setting.degree)).fit(features)
    coefficients = np.linalg.lstsq(expansion.transform(features), targets)[0]
    features, targets, _ = windows(sources.test, setting)
    estimates = np.vstack([expansion.transform(part) @ coefficients for part in np.array_split(features, 10)])
    return np.array([p80(*pair) for pair in zip(estimates.T, targets.T, strict=True)])


def window_rows(plant):
    for cell, printed in zip(CELLS, PAPER[plant].printed, strict=True):
        ours, dense, operations = [], [], []
        for seed in SEEDS:
            result, figures = built(cell_spec(plant, cell, seed))
            ours.append(figures)
            dense.append(dense_p80(result.sources, PAPER[plant]))
            operations.append(result.design.estimator.operations)
        pairs = zip(np.mean(ours, axis=0), np.mean(dense, axis=0), strict=True)
        figures = [figure for mine, theirs in pairs for figure in (mine, theirs, mine / theirs)]
        yield [plant, f"{cell[0]:g}, {cell[1]:g}", printed, *figures, round(np.mean(operations))]


def peer_grids():
    """The paper's peers. Its grids are cut down to the settings that can win on so few rows."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.preprocessing import StandardScaler
    from xgboost import XGBRegressor

    network = MLPRegressor(hidden_layer_sizes=(25,) * 6, max_iter=200, random_state=0)
    return {
        "forest": [RandomForestRegressor(50, max_features=0.5, max_leaf_nodes=5000, random_state=0)],
        "XGBoost": [XGBRegressor(n_estimators=n, max_depth=d, learning_rate=0.1) for n, d in ((1000, 3), (100, 10))],
        "neighbours": [KNeighborsRegressor(count) for count in (1, 3, 5, 10)],
        "network": [TransformedTargetRegressor(network, transformer=StandardScaler())],
    }


def peer_rows(plant):
    setting = PAPER[plant]
    for cell, printed in zip(CELLS, setting.printed, strict=True):
        sources = sources_of(cell_spec(plant, cell, SEEDS[0]), EXAMPLES)
        few = sources.problem.train.take(range(setting.training_scenarios))
        train, targets, groups = windows(few, setting, setting.training_rows)
        held, held_targets, _ = windows(sources.problem.data.validation, setting, HELD_OUT_ROWS // 4)
        test, test_targets, _ = windows(sources.test, setting, HELD_OUT_ROWS)
        train, held, test = ((part - train.mean(axis=0)) / train.std(axis=0) for part in (train, held, test))
        for column, name in enumerate(sources.problem.spec.targets):
            models = [PlarsRegressor(setting.degree).fit(train, targets[:, column], groups)]
            for grid in peer_grids().values():
                fitted = [model.fit(train, targets[:, column]) for model in grid]
                models.append(min(fitted, key=lambda model: p80(model.predict(held), held_targets[:, column])))
            figures = [p80(model.predict(test), test_targets[:, column]) for model in models]
            yield [plant, f"{cell[0]:g}, {cell[1]:g}", name, "" if column else printed, *figures]


def filter_rows(plant):
    results = {
        method: [built(cell_spec(plant, CELLS[-1], seed, method)) for seed in SEEDS] for method in ("window", "filters")
    }
    window, filters = (np.array([figures for _, figures in results[method]]) for method in results)
    operations = round(np.mean([result.design.estimator.operations for result, _ in results["filters"]]))
    for column, name in enumerate(results["window"][0][0].design.estimator.spec.targets):
        means = window[:, column].mean(), filters[:, column].mean()
        yield [plant, name, *means, means[0] / means[1], (window / filters)[:, column].min(), operations]


def main():
    start = ["plant", "dispersion, noise"]
    states = [f"{state}: {method}" for state in ("x2", "x3") for method in ("window", "dense", "ratio")]
    tables = {
        "window": ([*start, "x2: printed", *states, "operations"], window_rows),
        "filters": (["plant", "target", "window", "filters", "ratio", "least ratio", "operations"], filter_rows),
        "peers": ([*start, "target", "printed", "plars", "forest", "XGBoost", "neighbours", "network"], peer_rows),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables, help="print one table")
    only = parser.parse_args().only
    warnings.filterwarnings("ignore", module="sklearn")
    for header, rows_of in [tables[only]] if only else tables.values():
        table(header, (row for plant in PAPER for row in rows_of(plant)))


if __name__ == "__main__":
    main()
