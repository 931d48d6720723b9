"""The parts of a summary that describe a robust covariance."""

from steadfit.inference.sandwich import RobustEstimates, RobustOptions
from steadfit.inference.wald import Estimates
from steadfit.rendering.document import Block, Paragraph

# With fewer clusters, HC0 and HC1 limits undercover visibly; see simulations/robust_limits.py.
_MIN_CLUSTER_COUNT = 30


def _get_cluster_count(estimates: Estimates) -> int | None:
    return estimates.cluster_count if isinstance(estimates, RobustEstimates) else None


def describe_covariance(options: RobustOptions | None, estimates: Estimates) -> dict[str, object]:
    """Return the header entry of a robust covariance, or no entry for the model-based one."""
    if options is None:
        return {}
    text = f"robust ({options.cov_type})"
    if count := _get_cluster_count(estimates):
        text += f", {count:,} clusters of {options.cluster}"
    return {"Standard errors": text}


def build_cluster_advice(options: RobustOptions | None, estimates: Estimates) -> list[Block]:
    """Recommend the bias-reduced covariance if there are few clusters and it is not in use."""
    count = _get_cluster_count(estimates) or _MIN_CLUSTER_COUNT
    if options is None or options.cov_type not in ("HC0", "HC1") or count >= _MIN_CLUSTER_COUNT:
        return []
    return [
        Paragraph(
            f'With {count} clusters, {options.cov_type} limits tend to be narrow. cov_type="HC2" '
            "corrects their bias."
        )
    ]
