"""Sums over risk sets that rows both enter and leave, without subtraction.

Subtracting a row that leaves loses every digit of the remainder if that row had most of the risk.
Instead, each row's range of event times is cut into at most two *pieces*, at the boundary whose
index has the most trailing zero bits. The pieces that end at one boundary, from one side, form a
*chain* of nested sets with one *node* per event time. A risk set is the union of its O(log J)
nodes. For right-censored data, each stratum is one chain and each row one piece.

Loops run over pieces or over nodes but never both, because a nested loop of varying length is
mispredicted. Indices are cast to unsigned, which removes the check for negative ones.
"""

import math
from typing import NamedTuple

import numpy as np

from steadfit.arrays import BoolArray, FloatArray, IntArray
from steadfit.solvers.exponential import exponentiate
from steadfit.solvers.jit import kernel


class RiskChains(NamedTuple):
    """Pieces `bounds[t]:bounds[t + 1]` enter at node t, and stay until its chain ends."""

    rows: IntArray  # The row of each piece.
    bounds: IntArray
    times: IntArray  # The event time index of each node.
    is_start: BoolArray  # True at the first piece of each chain.


class ChainRisks(NamedTuple):
    """The rows' risks, in units of the maximum so far in their chain, to prevent overflow."""

    risk: FloatArray  # Per piece.
    rescale_factor: FloatArray  # Converts the units of the previous piece to its own; 0 at a start.
    time_factor: FloatArray  # Converts the units of a node's last piece to those of its time.
    log_scale: FloatArray  # Per time: the maximum linear predictor in its risk set.


@kernel
def build_chains(
    row_bounds: IntArray, exit_times: IntArray, is_stratum_start: BoolArray
) -> RiskChains:
    """Cut the range of each row into pieces.

    Rows `row_bounds[j]:row_bounds[j + 1]` are at risk from time j up to, but excluding, their
    `exit_times`. Chain 2c runs forward to boundary c, and chain 2c + 1 runs backward to it.
    """
    time_count, row_count = len(is_stratum_start), len(exit_times)
    # For each row, the chain and the length of its forward and its backward piece.
    piece_chains = np.empty(2 * row_count, np.int64)
    piece_lengths = np.empty(2 * row_count, np.int64)
    chain_ends = np.zeros(2 * time_count + 2, np.int64)
    for j in range(time_count):
        for i in range(row_bounds[j], row_bounds[j + 1]):
            boundary = end = exit_times[i]
            if end < time_count and not is_stratum_start[end]:
                while boundary & (boundary - 1) > j:
                    boundary &= boundary - 1
            for side in range(2):
                chain, length = 2 * boundary + side, end - boundary if side else boundary - j
                piece_chains[2 * i + side], piece_lengths[2 * i + side] = chain, length
                chain_ends[chain] = max(chain_ends[chain], length)
    node_count = 0
    for chain in range(len(chain_ends)):
        node_count += chain_ends[chain]
    times, first_nodes, node = np.empty(node_count, np.int64), np.empty_like(chain_ends), 0
    for chain in range(len(chain_ends)):
        first_nodes[chain] = node
        for length in range(chain_ends[chain], 0, -1):
            times[node] = chain // 2 + (length - 1 if chain % 2 else -length)
            node += 1
        chain_ends[chain] = node
    # A counting sort of the pieces by node. `bounds[node + 1]` is the node's next free position.
    bounds = np.zeros(node_count + 2, np.int64)
    for piece in range(2 * row_count):
        if piece_lengths[piece]:
            bounds[chain_ends[piece_chains[piece]] - piece_lengths[piece] + 2] += 1
    for node in range(node_count):
        bounds[node + 2] += bounds[node + 1]
    rows = np.empty(bounds[-1], np.int64)
    for piece in range(2 * row_count):
        if piece_lengths[piece]:
            node = chain_ends[piece_chains[piece]] - piece_lengths[piece]
            rows[bounds[node + 1]] = piece // 2
            bounds[node + 1] += 1
    is_start = np.zeros(len(rows), np.bool_)
    for chain in range(len(chain_ends)):
        if first_nodes[chain] < chain_ends[chain]:
            is_start[bounds[first_nodes[chain]]] = True
    return RiskChains(rows, bounds[:-1], times, is_start)


@kernel
def compute_chain_risks(
    chains: RiskChains, eta: FloatArray, weight: FloatArray, time_count: int
) -> ChainRisks:
    """Return `weight` times exp(`eta`) for each piece, with the factors between the units."""
    rows, bounds, times, is_start = chains
    risk, rescale_factor, maxima = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows))
    max_eta = 0.0
    for piece in range(len(rows)):
        value, factor = eta[np.uint64(rows[piece])], 1.0
        if is_start[piece]:
            max_eta, factor = value, 0.0
        elif value > max_eta:
            max_eta, factor = value, math.exp(max_eta - value)
        risk[piece], rescale_factor[piece], maxima[piece] = value - max_eta, factor, max_eta
    exponentiate(risk)
    for piece in range(len(rows)):
        risk[piece] *= weight[np.uint64(rows[piece])]
    time_factor, log_scale = np.empty(len(times)), np.empty(time_count)
    log_scale.fill(-math.inf)
    for t in range(len(times)):
        j, time_factor[t] = np.uint64(times[t]), maxima[np.uint64(bounds[t + 1] - 1)]
        log_scale[j] = max(log_scale[j], time_factor[t])
    # Maxima change rarely, so consecutive nodes usually share their factor.
    log_factor, factor = 0.0, 1.0
    for t in range(len(times)):
        difference = time_factor[t] - log_scale[np.uint64(times[t])]
        if difference != log_factor:
            log_factor, factor = difference, math.exp(difference)
        time_factor[t] = factor
    return ChainRisks(risk, rescale_factor, time_factor, log_scale)


@kernel
def sum_risks(chains: RiskChains, risks: ChainRisks) -> FloatArray:
    """Return the total risk of each risk set, in the units of its time."""
    _, bounds, times, _ = chains
    risk, rescale_factor, time_factor, log_scale = risks
    sums, totals, total = np.zeros(len(log_scale)), np.empty(len(risk)), 0.0
    for piece in range(len(risk)):
        total = totals[piece] = total * rescale_factor[piece] + risk[piece]
    for t in range(len(times)):
        sums[np.uint64(times[t])] += time_factor[t] * totals[np.uint64(bounds[t + 1] - 1)]
    return sums


@kernel
def sum_over_risk_sets(chains: RiskChains, risks: ChainRisks, x: FloatArray) -> FloatArray:
    """Return the risk-weighted sums of `x` (p by m) over each risk set, p by J."""
    rows, bounds, times, _ = chains
    risk, rescale_factor, time_factor, log_scale = risks
    p = len(x)
    sums, totals = np.zeros((p, len(log_scale))), np.empty((2, len(risk)))
    # Two columns at a time, so that one's additions overlap the latency of the other's.
    for k in range(0, p, 2):
        h = min(k + 1, p - 1)
        first = second = 0.0
        for piece in range(len(risk)):
            i, factor = np.uint64(rows[piece]), rescale_factor[piece]
            first = totals[0, piece] = first * factor + risk[piece] * x[k, i]
            second = totals[1, piece] = second * factor + risk[piece] * x[h, i]
        for t in range(len(times)):
            j, last = np.uint64(times[t]), np.uint64(bounds[t + 1] - 1)
            sums[k, j] += time_factor[t] * totals[0, last]
            if h > k:
                sums[h, j] += time_factor[t] * totals[1, last]
    return sums


@kernel
def sum_over_times(
    chains: RiskChains, risks: ChainRisks, values: FloatArray, row_count: int
) -> FloatArray:
    """Return each row's risk times the sum of `values` over the times at which it is at risk."""
    rows, bounds, times, _ = chains
    risk, rescale_factor, time_factor, _ = risks
    sums, increments, total = np.zeros(row_count), np.zeros(len(risk)), 0.0
    for t in range(len(times)):
        increments[np.uint64(bounds[t + 1] - 1)] += time_factor[t] * values[np.uint64(times[t])]
    for index in range(len(risk)):
        piece = np.uint64(len(risk) - 1 - index)
        total += increments[piece]
        sums[np.uint64(rows[piece])] += risk[piece] * total
        total *= rescale_factor[piece]
    return sums
