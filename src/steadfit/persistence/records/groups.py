"""The record of the groups or strata of a fit."""

import numpy as np

from steadfit.design.group_index import GroupIndex
from steadfit.persistence.records.expressions import ExpressionDecoder, ExpressionEncoder
from steadfit.persistence.records.values import Record, decode_indices, encode_level, require


def encode_groups(groups: GroupIndex, expressions: ExpressionEncoder) -> Record:
    pairs = zip(groups.sources, groups.values, strict=True)
    return {
        "classes": [
            {"source": expressions.encode(source), "levels": list(map(encode_level, values))}
            for source, values in pairs
        ],
        # With fewer than two classes, the groups are the levels.
        "cells": groups.cells.tolist() if len(groups.sources) > 1 else None,
    }


def decode_groups(record: Record, expressions: ExpressionDecoder) -> GroupIndex:
    sources = tuple(expressions.decode(item["source"]) for item in record["classes"])
    values = tuple(tuple(item["levels"]) for item in record["classes"])
    for source, levels in zip(sources, values, strict=True):
        require(len(set(map(str, levels))) == len(levels), f"{source.text} repeats a level")
        expressions.record_labels(source, levels)
    counts = list(map(len, values))
    require((record["cells"] is None) == (len(counts) < 2), "cells do not match their classes")
    if record["cells"] is None:
        cells = np.arange(counts[0])[:, None] if counts else np.zeros((1, 0), dtype=np.int64)
    else:
        cells = decode_indices(record["cells"], "cells", counts, None, len(counts))
    return GroupIndex(sources, values, cells)
