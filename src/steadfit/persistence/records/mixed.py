"""The record of a mixed model's predictor."""

from collections.abc import Sequence

from steadfit.errors import SteadfitError
from steadfit.inference.cluster_df import ClusterFormEstimates
from steadfit.inference.kenward_roger import KenwardRogerEstimates
from steadfit.inference.sandwich import RobustEstimates
from steadfit.inference.satterthwaite import SatterthwaiteEstimates
from steadfit.inference.wald import Estimates
from steadfit.persistence.records.designs import decode_design, encode_design
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.groups import decode_groups, encode_groups
from steadfit.persistence.records.regression import decode_terms, encode_terms
from steadfit.persistence.records.values import Record, decode_array, decode_indices, encode_array
from steadfit.prediction.mixed import MixedPredictor, RandomEffects, ResidualVariances
from steadfit.prediction.mixed_equations import RandomEquations

# The quartic form of this many coefficients has 3 million entries.
_MAX_CLUSTER_FORM_WIDTH = 60


def encode_mixed(predictor: MixedPredictor, expressions: ExpressionEncoder) -> Record:
    residuals = predictor.residuals
    return encode_terms(predictor.encoder, predictor.estimates, expressions) | {
        "row_df": _encode_row_df(predictor.estimates),
        "weights": expressions.encode_name(predictor.weights),
        "random_terms": [
            {
                "design": encode_design(term.encoder, expressions),
                "groups": encode_groups(term.groups, expressions),
                "covariance": encode_array(term.covariance),
                "effects": encode_array(term.values),
            }
            for term in predictor.terms
        ],
        "residuals": {
            "groups": encode_groups(residuals.groups, expressions),
            "visits": encode_groups(residuals.visits, expressions),
            "variances": encode_array(residuals.values),
        },
        "equations": predictor.equations and _encode_equations(predictor.equations),
    }


def decode_mixed(record: Record, expressions: ExpressionDecoder) -> MixedPredictor:
    design, estimates = decode_terms(record, expressions)
    terms = tuple(_decode_random_term(item, expressions) for item in record["random_terms"])
    residuals, equations = record["residuals"], record["equations"]
    groups, visits = (decode_groups(residuals[key], expressions) for key in ("groups", "visits"))
    shape = len(groups.cells), len(visits.cells)
    return MixedPredictor(
        design,
        _decode_row_df(record["row_df"], estimates),
        expressions.decode_name(record["weights"]),
        terms,
        ResidualVariances(
            groups, visits, decode_array(residuals["variances"], "variances", *shape)
        ),
        equations and _decode_equations(equations, terms, len(design.names)),
    )


def _decode_random_term(record: Record, expressions: ExpressionDecoder) -> RandomEffects:
    design = decode_design(record["design"], expressions)
    groups, width = decode_groups(record["groups"], expressions), len(design.names)
    return RandomEffects(
        design,
        groups,
        decode_array(record["effects"], "effects", len(groups.cells), width),
        decode_array(record["covariance"], "a random term's covariance", width, width),
    )


def _encode_equations(equations: RandomEquations) -> Record:
    from scipy import sparse

    upper = sparse.triu(equations.random_products, format="coo")
    return {
        "loadings": [encode_array(root) for root in equations.loadings],
        "random_products": {
            "rows": upper.row.tolist(),
            "columns": upper.col.tolist(),
            "values": encode_array(upper.data),
        },
        "fixed_products": encode_array(equations.fixed_products),
        "fixed_root": encode_array(equations.fixed_root),
    }


def _decode_equations(
    record: Record, terms: Sequence[RandomEffects], width: int
) -> RandomEquations:
    from scipy import sparse

    size, products = sum(term.values.size for term in terms), record["random_products"]
    values = decode_array(products["values"], "random_products", None)
    indices = [
        decode_indices(products[key], "random_products", size, len(values))
        for key in ("rows", "columns")
    ]
    upper = sparse.csr_array((values, indices), shape=(size, size))
    loadings = tuple(
        decode_array(root, "loadings", *term.covariance.shape)
        for root, term in zip(record["loadings"], terms, strict=True)
    )
    return RandomEquations(
        loadings,
        tuple(len(term.values) for term in terms),
        (upper + sparse.triu(upper, 1).T).tocsr(),
        decode_array(record["fixed_products"], "fixed_products", size, width),
        decode_array(record["fixed_root"], "fixed_root", width, width),
    )


def _encode_row_df(estimates: Estimates) -> Record | None:
    """Return what gives each row its own degrees of freedom, or None if they are constant."""
    if isinstance(estimates, SatterthwaiteEstimates):
        root = estimates.root
        if isinstance(estimates, KenwardRogerEstimates):
            root = estimates.unadjusted_root
        return {
            "type": "satterthwaite",
            "root": encode_array(root),
            "derivatives": encode_array(estimates.covariance_derivatives),
            "is_scale_profiled": estimates.is_scale_profiled,
        }
    if isinstance(estimates, RobustEstimates) and estimates.leverage is not None:
        if len(estimates.values) > _MAX_CLUSTER_FORM_WIDTH:
            raise SteadfitError(
                f"A mixed model with cov_type can be saved with at most {_MAX_CLUSTER_FORM_WIDTH} "
                f"coefficients, and the fit has {len(estimates.values):,}: its degrees of freedom "
                "would need the training rows. Omit cov_type, or use fewer terms."
            )
        estimates = ClusterFormEstimates.from_robust(estimates)
    if isinstance(estimates, ClusterFormEstimates):
        return {
            "type": "bell_mccaffrey",
            "root": encode_array(estimates.model_root),
            "quadratic": encode_array(estimates.quadratic),
            "quartic": encode_array(estimates.quartic),
        }
    return None


def _decode_row_df(record: Record | None, estimates: Estimates) -> Estimates:
    if record is None:
        return estimates
    width = len(estimates.values)
    common = estimates.values, estimates.root, estimates.scale, estimates.df
    root = decode_array(record["root"], "row_df.root", width, width)
    if record["type"] == "satterthwaite":
        derivatives = decode_array(record["derivatives"], "derivatives", None, width, width)
        # For single functions this class is Satterthwaite's method with a separate root.
        return KenwardRogerEstimates(
            *common,
            sensitivity=derivatives.copy,
            is_scale_profiled=record["is_scale_profiled"],
            unadjusted_root=root,
        )
    pair_count = width * (width + 1) // 2
    return ClusterFormEstimates(
        *common,
        model_root=root,
        quadratic=decode_array(record["quadratic"], "quadratic", width, width),
        quartic=decode_array(record["quartic"], "quartic", pair_count, pair_count),
    )
