"""Merging and splitting of blocks of tied values on a grid with order constraints.

`oriented_indices[i, j]` is the parameter index of a knot; values increase with i and with j.
`blocks` holds a block label for each parameter. Each covariate is a singleton block.
"""

import numpy as np

from steadfit.arrays import FloatArray, IntArray
from steadfit.solvers.jit import kernel


@kernel
def merge_blocks(blocks: IntArray, left: IntArray, right: IntArray) -> IntArray:
    """Merge the blocks of parameters `left[k]` and `right[k]` for each k, by union-find.

    Blocks are relabelled in the order of their last members, which keeps the skyline profile small.
    """
    size = len(blocks)
    last_member, parent = np.empty(2 * size, np.int64), np.empty(size, np.int64)
    for k in range(size):
        last_member[blocks[k]] = k
    for k in range(size):
        parent[k] = last_member[blocks[k]]
    for edge in range(len(left)):
        a, b = left[edge], right[edge]
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            parent[b] = parent[parent[b]]
            b = parent[b]
        if a < b:
            parent[a] = b
        else:
            parent[b] = a
    merged = np.empty(size, np.int64)
    block_count = 0
    for k in range(size):
        if parent[k] == k:
            merged[k] = block_count
            block_count += 1
    for k in range(size - 1, -1, -1):
        merged[k] = merged[parent[k]]
    return merged


@kernel
def split_blocks(oriented_indices: IntArray, blocks: IntArray, costs: FloatArray) -> IntArray:
    """Relabel the minimum-cost upper set of each block, if its total cost is negative.

    Increasing an upper set is the only split that preserves monotonicity. Its boundary is a
    monotone lattice path, so dynamic programming over the block's bounding box finds the minimum.
    """
    height, width = oriented_indices.shape
    size = len(blocks)
    bounding_boxes = np.empty((size, 4), np.int64)
    for block in range(size):
        (
            bounding_boxes[block, 0],
            bounding_boxes[block, 1],
            bounding_boxes[block, 2],
            bounding_boxes[block, 3],
        ) = height, 0, width, 0
    for i in range(height):
        for j in range(width):
            block = blocks[oriented_indices[i, j]]
            bounding_boxes[block, 1] = i + 1
            if i < bounding_boxes[block, 0]:
                bounding_boxes[block, 0] = i
            if j < bounding_boxes[block, 2]:
                bounding_boxes[block, 2] = j
            if j >= bounding_boxes[block, 3]:
                bounding_boxes[block, 3] = j + 1
    split_labels = blocks.copy()
    min_costs, cut_columns = np.empty(width + 1), np.empty((height, width + 1), np.int64)
    for block in range(size):
        start_row, stop_row, start_column, stop_column = (
            bounding_boxes[block, 0],
            bounding_boxes[block, 1],
            bounding_boxes[block, 2],
            bounding_boxes[block, 3],
        )
        if start_row == height:
            continue
        # min_costs[j]: minimum cost of the rows so far, if the upper set starts at column j or
        # later in the last row.
        for j in range(start_column, stop_column + 1):
            min_costs[j] = 0.0
        for i in range(start_row, stop_row):
            cut_columns[i, stop_column] = stop_column
            suffix_cost = 0.0
            for j in range(stop_column - 1, start_column - 1, -1):
                if blocks[oriented_indices[i, j]] == block:
                    suffix_cost += costs[oriented_indices[i, j]]
                if min_costs[j] + suffix_cost < min_costs[j + 1]:
                    min_costs[j], cut_columns[i, j] = min_costs[j] + suffix_cost, j
                else:
                    min_costs[j], cut_columns[i, j] = min_costs[j + 1], cut_columns[i, j + 1]
        start = start_column
        for i in range(stop_row - 1, start_row - 1, -1):
            start = cut_columns[i, start]
            for j in range(start, stop_column):
                if blocks[oriented_indices[i, j]] == block:
                    split_labels[oriented_indices[i, j]] = size + block
    return split_labels
