"""The peers that absorb the class variable `g`. They report no coefficient for its levels."""

from harness import Peer


def create_fixed_effects_peers(function, formula, tolerance=1e-6, target=2.0):
    """`formula` ends in `+ g`. The answer is the standard errors of `x0` and `x1`."""
    absorbed_formula = formula.removesuffix("+ g") + "| g"
    # Their small-sample factor does not apply to the likelihood of a Poisson model.
    correction = ", ssc={0}.ssc(k_adj=False)" if function == "fepois" else ""
    code = f"answer = {{0}}.{function}({absorbed_formula!r}, data, vcov='iid'{correction}).se()[:2]"
    return [
        Peer(name, "Python", f"import {name}", code.format(name), tolerance, target=target)
        for name in ("fereg", "pyfixest")
    ]
