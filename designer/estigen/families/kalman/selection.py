"""Which parameters and biases to estimate, from how each one shows in the innovations and in the targets.

Parameters often act through a few combinations. A small set can then stand in for all of them, if its prior is
widened to cover what the others do.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from estigen.arrays import Floats
from estigen.families.kalman.recipe import PRIOR, Recipe
from estigen.families.kalman.roles import Roles
from estigen.families.kalman.trials import Trials
from estigen.model.model import Model


class Sensitivities:
    """Measured on a filter that estimates no parameter, and counted in each parameter's standard deviations.

    A filter that is certain of its parameters does not learn them, but its factor U still carries the derivatives of
    its errors along each. One run therefore gives all sensitivities, and they stay bounded even in chaos.
    """

    def __init__(self, trials: Trials, recipe: Recipe) -> None:
        survey, model = trials.survey, trials.survey.model
        self.names = list(Roles.of(model, recipe.structure).parameters)
        self.required = [index for index, name in enumerate(self.names) if name in model.persisting]
        self._deviations = np.sqrt([survey.parameters[name].variance for name in self.names])
        self._correlation = correlation(model, self.names)
        every = recipe.estimating(tuple(self.names), np.diag(self._deviations**2))
        self._information, self._effects = self._grams(trials, replace(every, knobs={**every.knobs, PRIOR: -20.0}))
        seen = self._information.mean(axis=0)
        effects = sum(effect / (np.trace(effect) or 1.0) for effect in self._effects.mean(axis=1))
        self._gram = seen + max(0.05 * np.trace(seen), 10.0) * effects
        self._untouched = self._errors([])
        self._chosen = {len(self.required): self.required}

    def best(self, count: int) -> list[int]:
        """Chosen one at a time, and after each with every swap that helps."""
        if count not in self._chosen:
            chosen = self._extended(self.best(count - 1))
            for old in chosen[len(self.required) : -1] if count <= 8 else ():
                chosen = self._extended([index for index in chosen if index != old])
            self._chosen[count] = chosen
        return self._chosen[count]

    def shortfall(self, count: int) -> float:
        """The predicted error with the best `count` parameters, over that with all."""
        return float(np.exp(self._score(self.best(count)) - self._score(list(range(len(self.names))))))

    def swaps(self, recipe: Recipe, name: str, count: int) -> list[Recipe]:
        """The recipe with one of its parameters replaced by each of the `count` most promising others."""
        if self.names.index(name) in self.required:
            return []
        kept = [self.names.index(other) for other in recipe.parameters if other != name]
        options = [[*kept, index] for index, other in enumerate(self.names) if other not in recipe.parameters]
        return [self.applied(recipe, chosen) for chosen in sorted(options, key=self._score)[:count]]

    def applied(self, recipe: Recipe, chosen: list[int]) -> Recipe:
        chosen = sorted(chosen)
        prior = self._prior(chosen) * np.outer(self._deviations[chosen], self._deviations[chosen])
        return recipe.estimating(tuple(self.names[index] for index in chosen), prior)

    def _extended(self, chosen: list[int]) -> list[int]:
        return min(([*chosen, index] for index in range(len(self.names)) if index not in chosen), key=self._score)

    def _prior(self, chosen: list[int]) -> Floats:
        """The covariance of the values at which the chosen parameters best imitate all."""
        among = self._gram[np.ix_(chosen, chosen)]
        imitation = np.linalg.solve(among + np.diag(1e-3 * np.diag(among) + 0.3), self._gram[chosen])
        imitation[:, chosen] = np.eye(len(chosen))
        return np.array(imitation @ self._correlation @ imitation.T + 1e-4 * np.eye(len(chosen)))

    def _errors(self, chosen: list[int]) -> Floats:
        """The variance that the parameters leave in each target, and last in the innovations."""
        information, prior = self._information, self._prior(chosen)
        among = information[:, chosen][:, :, chosen]
        posterior = np.linalg.inv(among + np.linalg.inv(prior))
        placed = np.eye(len(self.names))[:, chosen] @ posterior
        left = np.eye(len(self.names)) - placed @ information[:, chosen]
        covariance = left @ self._correlation @ left.mT + placed @ among @ placed.mT
        return np.array(np.einsum("trij,rij->t", np.concatenate([self._effects, information[None]]), covariance))

    def _score(self, chosen: list[int]) -> float:
        """The logarithm of the targets' error. Misfit counts a little, since it calls for more process noise."""
        *targets, misfit = np.log(self._errors(chosen) + 0.02 * self._untouched + 1e-300) / 2
        return float(np.mean(targets) + 0.1 * misfit)

    def _grams(self, trials: Trials, recipe: Recipe) -> tuple[Floats, Floats]:
        """The information in each run's innovations, and the mean square sensitivities by target and run."""
        settings, count = trials.settings(recipe), len(self.names)
        units = self._deviations / [variable.scale for variable in settings.variables[settings.moving :]]
        recordings = trials.runs.take(range(min(trials.cold, 48)))
        trace = trials.trace(settings, "innovation_rows", "innovation_variances", "target_rows")
        signals = trace.run(settings, trials.problem.readings(recordings))
        information, effects = [], []
        for run in range(len(recordings)):
            variances = signals["innovation_variances"][recordings.rows(run)]
            seen, felt = (
                np.nan_to_num(signals[name][recordings.rows(run)], posinf=0, neginf=0).reshape(
                    len(variances), -1, len(settings.variables)
                )[..., -count:]
                * units
                for name in ("innovation_rows", "target_rows")
            )
            seen = np.nan_to_num(seen / np.sqrt(variances[..., None])).reshape(-1, count)
            # Halfway through a run, half of its information has arrived.
            information.append(seen.T @ seen / 2)
            felt = felt[len(felt) // 10 :].transpose(1, 0, 2)
            effects.append(felt.mT @ felt / felt.shape[1])
        # A run in which the filter lost track would drown the others.
        sizes = np.trace(information, axis1=1, axis2=2)
        sound = sizes <= 100 * np.quantile(sizes, 0.75)
        return np.array(information)[sound], np.stack(effects, axis=1)[:, sound]


def correlation(model: Model, names: list[str]) -> Floats:
    groups = model.correlations
    stated = [name for group in groups for name in group.parameters]
    matrix = block_diag(*(group.matrix for group in groups), np.eye(len(names)))
    places = [stated.index(name) if name in stated else len(stated) + index for index, name in enumerate(names)]
    return np.array(matrix[np.ix_(places, places)])
