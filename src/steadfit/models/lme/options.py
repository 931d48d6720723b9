"""The options of `lme` that a refit keeps."""

from dataclasses import dataclass

from steadfit.errors import SteadfitError
from steadfit.validation import validate_boolean, validate_choice

SATTERTHWAITE, KENWARD_ROGER = "satterthwaite", "kenward-roger"
# PROC MIXED's EMPIRICAL: the sandwich by subject, without a small-sample factor.
EMPIRICAL = "empirical"
_COV_TYPES = (EMPIRICAL, "HC0", "HC1", "HC2", "HC3")


@dataclass(frozen=True)
class MixedOptions:
    reml: bool
    weights: str | None
    ddf: str = SATTERTHWAITE
    cov_type: str | None = None

    @property
    def adjusts_covariance(self) -> bool:
        """Whether the covariance of the coefficients is other than (X'V⁻¹X)⁻¹."""
        return self.ddf == KENWARD_ROGER or self.cov_type is not None


def parse_options(reml: bool, weights: str | None, ddf: str, cov_type: str | None) -> MixedOptions:
    options = MixedOptions(
        validate_boolean("reml", reml),
        weights,
        validate_choice("ddf", ddf, (SATTERTHWAITE, KENWARD_ROGER)),
        None if cov_type is None else validate_choice("cov_type", cov_type, _COV_TYPES),
    )
    if options.ddf == KENWARD_ROGER and not options.reml:
        raise SteadfitError.create_blind_safe(
            'ddf="kenward-roger" is derived for REML estimates, so it requires reml=True.'
        )
    if options.ddf == KENWARD_ROGER and options.cov_type:
        raise SteadfitError.create_blind_safe(
            'ddf="kenward-roger" adjusts the model-based covariance, which cov_type replaces. Give '
            'one of them; cov_type="HC2" has its own small-sample degrees of freedom.'
        )
    return options
