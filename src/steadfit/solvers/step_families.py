"""The likelihoods of a step function, and the reduction of an offset to weights and means."""

from abc import ABC, abstractmethod

import numpy as np

from steadfit.arrays import FloatArray
from steadfit.solvers.divergence import BINOMIAL, GAMMA, POISSON, SQUARED
from steadfit.solvers.glm.families import FAMILIES
from steadfit.solvers.glm.family import Family
from steadfit.solvers.glm.links import LINKS, Link

# The magnitude at which an infinite log or logit effect is clipped: 1 - exp(-35) is still below 1.
_MAX_EFFECT = 35.0


class StepFamily(ABC):
    """A distribution and a link under which the levels of a step function have additive effects."""

    name: str
    distribution: Family
    link: Link
    divergence: int
    has_fixed_scale: bool  # True if the nominal dispersion is 1.
    contrast_name: str  # Of the comparison of a level with the reference level.
    has_closed_form = True  # Whether `absorb_offset` does not depend on the effects.
    is_survival = False

    @abstractmethod
    def absorb_offset(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray, effects: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        """Return working responses and weights that have the same scores without the offset."""

    def compute_effects(self, means: FloatArray) -> FloatArray:
        """Return the link of `means`, finite also on the boundary of their range."""
        with np.errstate(divide="ignore"):
            effects = self.link.compute_predictor(np.clip(means, *self.distribution.bounds))
        return np.where(np.isinf(effects), np.sign(effects) * _MAX_EFFECT, effects)

    def compute_contrasts(self, means: FloatArray, reference: int) -> FloatArray:
        """Return the ratio of each of `means` to the one at the index `reference`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            effects = self.link.compute_predictor(means)
            ratios = np.exp(effects - effects[reference])
        ratios[reference] = 1.0
        return np.asarray(ratios)


class _Gaussian(StepFamily):
    name = "gaussian"
    distribution = FAMILIES["gaussian"]
    link = LINKS["identity"]
    divergence = SQUARED
    has_fixed_scale = False
    contrast_name = "difference"

    def absorb_offset(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray, effects: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        return y - offset, weights

    def compute_contrasts(self, means: FloatArray, reference: int) -> FloatArray:
        return np.asarray(means - means[reference])


class _Gamma(StepFamily):
    name = "gamma"
    distribution = FAMILIES["gamma"]
    link = LINKS["log"]
    divergence = GAMMA
    has_fixed_scale = False
    contrast_name = "mean_ratio"

    def absorb_offset(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray, effects: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        return y * np.exp(-offset), weights


class _Poisson(StepFamily):
    name = "poisson"
    distribution = FAMILIES["poisson"]
    link = LINKS["log"]
    divergence = POISSON
    has_fixed_scale = True
    contrast_name = "rate_ratio"

    def absorb_offset(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray, effects: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        exposure = np.exp(offset)
        return y / exposure, weights * exposure


class _Cox(_Poisson):
    """Given the baseline hazard, the event indicators have a Poisson likelihood."""

    name = "cox"
    contrast_name = "hazard_ratio"
    has_closed_form = False
    is_survival = True


class _Binomial(StepFamily):
    name = "binomial"
    distribution = FAMILIES["binomial"]
    link = LINKS["logit"]
    divergence = BINOMIAL
    has_fixed_scale = True
    contrast_name = "odds_ratio"
    has_closed_form = False

    def absorb_offset(
        self, y: FloatArray, weights: FloatArray, offset: FloatArray, effects: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        # Iterating these Mantel-Haenszel weights converges to the maximum likelihood estimate.
        odds, multiplier = np.exp(effects), np.exp(offset)
        totals = y + (1 - y) * multiplier
        return y / totals, weights * totals * ((1 + odds) / (1 + odds * multiplier))


STEP_FAMILIES: dict[str, StepFamily] = {
    family.name: family for family in (_Gaussian(), _Binomial(), _Poisson(), _Gamma(), _Cox())
}
