"""Kernels for the likelihood of a linear Gaussian network's rows, with missing cells integrated out.

With residuals r = (x - intercept - weights . parents) / sd, the joint density is a product of normals in r.
The missing cells of a row are jointly normal, with a precision that comes straight from the edges. The row's
density is the joint density at their mean, over their own density there. Its gradient is the expected
gradient of the joint, which needs only that mean and covariance.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@inner_kernel
def _invert(matrix: NDArray, size: int) -> float:
    """Invert the leading block of a positive definite matrix in place; return its log determinant."""
    log_determinant = 0.0
    for k in range(size):
        pivot = matrix[k, k]
        log_determinant += np.log(pivot)
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] /= pivot
        for i in range(size):
            if i != k and matrix[i, k] != 0:
                ratio, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= ratio * matrix[k, j]
    return log_determinant


@inner_kernel
def _residuals(row: NDArray, intercept: NDArray, weight: NDArray, edges: NDArray, out: NDArray) -> None:
    for node in range(len(row)):
        out[node] = row[node] - intercept[node]
    for edge in range(len(edges)):
        out[edges[edge, 1]] -= weight[edge] * row[edges[edge, 0]]


@kernel
def condition_rows(
    values: NDArray, intercept: NDArray, weight: NDArray, sd: NDArray, edges: NDArray, row_weights: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Each row's log density; the rows filled with expected values; the weighted sum of their covariances."""
    rows, nodes = values.shape
    if not len(intercept) == len(sd) == nodes or len(weight) != len(edges):
        raise ValueError(
            "A Gaussian network needs an intercept and sd for each column, and a weight an edge."
        )
    terms, filled, covariance = np.zeros(rows), values.copy(), np.zeros((nodes, nodes))
    precision, inverse, constant = np.zeros((nodes, nodes)), np.zeros((nodes, nodes)), 0.0
    residual, score, missing = np.zeros(nodes), np.zeros(nodes), np.zeros(nodes, np.int64)
    for node in range(nodes):
        precision[node, node] = 1 / sd[node] ** 2
        constant -= np.log(sd[node]) + _LOG_SQRT_2PI
    for edge in range(len(edges)):
        parent, child = edges[edge, 0], edges[edge, 1]
        precision[parent, child] -= weight[edge] / sd[child] ** 2
        precision[child, parent] -= weight[edge] / sd[child] ** 2
        for other in range(len(edges)):
            if edges[other, 1] == child:
                precision[parent, edges[other, 0]] += weight[edge] * weight[other] / sd[child] ** 2
    inverted, log_determinant = np.int64(0), 0.0
    for row in range(rows):
        count, same, own = np.int64(0), True, filled[row]
        for node in range(nodes):
            if np.isnan(own[node]):
                same &= missing[count] == node
                missing[count], own[node] = node, 0.0
                count += 1
        if count:
            if not same or count != inverted:
                for i in range(count):
                    for j in range(count):
                        inverse[i, j] = precision[missing[i], missing[j]]
                inverted, log_determinant = count, _invert(inverse, count)
            _residuals(own, intercept, weight, edges, residual)
            for node in range(nodes):
                score[node] = -residual[node] / sd[node] ** 2
            for edge in range(len(edges)):
                score[edges[edge, 0]] += weight[edge] * residual[edges[edge, 1]] / sd[edges[edge, 1]] ** 2
            for i in range(count):
                for j in range(count):
                    own[missing[i]] += inverse[i, j] * score[missing[j]]
                    covariance[missing[i], missing[j]] += row_weights[row] * inverse[i, j]
            terms[row] = count * _LOG_SQRT_2PI - 0.5 * log_determinant
        _residuals(own, intercept, weight, edges, residual)
        term = terms[row] + constant
        for node in range(nodes):
            term -= 0.5 * (residual[node] / sd[node]) ** 2
        if np.isnan(term):
            term = -np.inf
        elif count == nodes:  # an empty row has probability 1, without rounding
            term = 0.0
        terms[row] = term
    return terms, filled, covariance


@kernel
def _terms_and_gradient(
    values: NDArray, intercept: NDArray, weight: NDArray, sd: NDArray, edges: NDArray, row_weights: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    terms, filled, covariance = condition_rows(values, intercept, weight, sd, edges, row_weights)
    nodes, total = len(sd), 0.0
    residual, zeros, with_residual = np.zeros(nodes), np.zeros(nodes), np.zeros((nodes, nodes))
    d_intercept, d_weight, squares = np.zeros(nodes), np.zeros(len(edges)), np.zeros(nodes)
    for row in range(len(values)):
        _residuals(filled[row], intercept, weight, edges, residual)
        total += row_weights[row]
        for node in range(nodes):
            d_intercept[node] += row_weights[row] * residual[node]
            squares[node] += row_weights[row] * residual[node] ** 2
        for edge in range(len(edges)):
            d_weight[edge] += row_weights[row] * residual[edges[edge, 1]] * filled[row, edges[edge, 0]]
    for node in range(nodes):
        _residuals(covariance[node], zeros, weight, edges, with_residual[node])
        squares[node] += with_residual[node, node]
    for edge in range(len(edges)):
        parent, child = edges[edge, 0], edges[edge, 1]
        d_weight[edge] = (d_weight[edge] + with_residual[parent, child]) / sd[child] ** 2
        squares[child] -= weight[edge] * with_residual[parent, child]
    for node in range(nodes):
        d_intercept[node] /= sd[node] ** 2
        squares[node] = (squares[node] / sd[node] ** 2 - total) / sd[node]
    return terms, d_intercept, d_weight, squares


@kernel
def row_terms(values: NDArray, intercept: NDArray, weight: NDArray, sd: NDArray, edges: NDArray) -> NDArray:
    return condition_rows(values, intercept, weight, sd, edges, np.zeros(len(values)))[0]


@kernel
def total(values: NDArray, intercept: NDArray, weight: NDArray, sd: NDArray, edges: NDArray) -> float:
    return row_terms(values, intercept, weight, sd, edges).sum()


@kernel
def total_and_gradient(
    values: NDArray, intercept: NDArray, weight: NDArray, sd: NDArray, edges: NDArray
) -> tuple[float, NDArray, NDArray, NDArray]:
    found = _terms_and_gradient(values, intercept, weight, sd, edges, np.ones(len(values)))
    return found[0].sum(), found[1], found[2], found[3]


@kernel
def weighted_gradient(
    values: NDArray, intercept: NDArray, weight: NDArray, sd: NDArray, edges: NDArray, row_weights: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    return _terms_and_gradient(values, intercept, weight, sd, edges, row_weights)[1:]
