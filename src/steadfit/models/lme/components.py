"""Variances and predicted effects as labelled tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from steadfit.arrays import FloatArray, IntArray
from steadfit.design.description import build_aliasing_notes
from steadfit.design.matrix import Design
from steadfit.design.random_terms import RandomTerm
from steadfit.errors import format_list
from steadfit.notes import Note

Terms = Sequence[RandomTerm]


def build_covariance_frame(terms: Terms, covariances: Sequence[FloatArray]) -> pd.DataFrame:
    names = [name for term in terms for name in term.names]
    return pd.DataFrame(block_diag(*covariances) if terms else None, names, names, dtype=float)


def build_variance_table(
    terms: Terms, covariances: Sequence[FloatArray], residuals: Mapping[str, tuple[int, float]]
) -> pd.DataFrame:
    """Tabulate each effect's variance and its correlations with earlier effects of its term."""
    records = {}
    for term, block in zip(terms, covariances, strict=True):
        sd, levels = np.sqrt(np.diag(block)), len(term.grouping.occupied)
        divisor = np.where(sd > 0, sd, np.nan)
        correlations = np.clip(block / divisor / divisor[:, None], -1, 1)
        for k, name in enumerate(term.names):
            earlier = zip(term.design.kept_names[:k], correlations[k], strict=False)
            records[name] = {"levels": levels, "variance": block[k, k], "sd": sd[k]}
            records[name] |= {f"corr[{other}]": value for other, value in earlier}
    for name, (count, variance) in residuals.items():
        records[name] = {"levels": count, "variance": variance, "sd": np.sqrt(variance)}
    return pd.DataFrame(list(records.values()), pd.Index(list(records), name="effect"))


def build_effect_frames(terms: Terms, effects: Sequence[FloatArray]) -> dict[str, pd.DataFrame]:
    parts: dict[str, list[pd.DataFrame]] = {}
    for term, values in zip(terms, effects, strict=True):
        occupied = term.grouping.occupied
        frame = pd.DataFrame(
            values[occupied], term.grouping.labels[occupied], term.design.kept_names
        )
        parts.setdefault(term.grouping.name, []).append(frame)
    return {name: pd.concat(frames, axis=1) for name, frames in parts.items()}


def stack_effect_frames(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Combine the effects of all groupings in one long-format table."""
    records = [
        (name, ":".join(map(str, level)) if frame.index.nlevels > 1 else level, effect, value)
        for name, frame in frames.items()
        for effect, values in frame.items()
        for level, value in values.items()
    ]
    keys = ["grouping", "level", "effect"]
    return pd.DataFrame(records, columns=[*keys, "estimate"]).set_index(keys)


def build_design_notes(design: Design, terms: Terms) -> tuple[Note, ...]:
    """Report the aliased columns of the fixed and the random effects."""
    return build_aliasing_notes(design) + tuple(
        Note("aliased_random_effects", f"In {term.design.formula.text!r}: {note}")
        for term in terms
        for note in build_aliasing_notes(term.design)
    )


def build_boundary_notes(terms: Terms, ranks: IntArray) -> tuple[Note, ...]:
    notes = []
    for term, rank in zip(terms, ranks, strict=True):
        if not rank:
            notes.append(
                Note(
                    "zero_variance",
                    f"The variance of {format_list(term.names)} is estimated as zero: the groups "
                    "differ no more than chance explains. Estimates and tests are those without "
                    "this term.",
                )
            )
        elif rank < term.design.rank:
            notes.append(
                Note(
                    "singular_covariance",
                    f"The covariance of {format_list(term.names)} is singular: a variance is zero, "
                    "or effects are perfectly correlated. Consider fewer random slopes, or "
                    'independent ones, as in "1 + x || g".',
                )
            )
    return tuple(notes)
