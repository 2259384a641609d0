"""The rising product behind the negative binomial, the beta-binomial and the Dirichlet-multinomial."""

import math

from likebayes_pm.core.kernels import kernel

_STIRLING_FROM = 12


@kernel
def _stirling(a: float) -> tuple[float, float]:
    """The correction to Stirling's formula for lgamma(a), and log(a) - digamma(a)."""
    r = 1 / (a * a)
    return (
        (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / a,
        0.5 / a + r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132)))),
    )


@kernel
def stirling_remainders(a: float) -> tuple[float, float]:
    """`_stirling` for any positive ``a``."""
    if a >= _STIRLING_FROM:
        return _stirling(a)
    above = a + _STIRLING_FROM
    digamma = math.log(above) - _stirling(above)[1]
    for j in range(_STIRLING_FROM):
        digamma -= 1 / (a + j)
    return math.lgamma(a) - (a - 0.5) * math.log(a) + a - 0.5 * math.log(2 * math.pi), math.log(a) - digamma


@kernel
def log_rising(x: float, step: float, n: float) -> tuple[float, float, float]:
    r""":math:`\sum_{j<n} \log(x + j \cdot step)`, and its derivatives in ``x`` and ``step``.

    The cost does not grow with ``n``. A difference of two lgammas would lose all its digits as ``step`` goes
    to 0, which is where an overdispersed model meets its Poisson or multinomial limit.
    """
    if n == 0:
        return 0.0, 0.0, 0.0
    if x == 0:
        return -math.inf, 0.0, 0.0
    if n * step < 1e-6 * x:
        ratio, first, second = step / x, n * (n - 1) / 2, n * (n - 1) * (2 * n - 1) / 6
        value = n * math.log(x) + ratio * (first - ratio * second / 2)
        return value, (n - ratio * first) / x, (first - ratio * second) / x
    a = x / step
    value, slope, done = n * math.log(step), 0.0, 0.0
    if a < _STIRLING_FROM:
        done, product = min(n, _STIRLING_FROM), 1.0
        for j in range(int(done)):
            product *= a + j
            slope += 1 / (a + j)
        value += math.log(product)
    if done < n:
        start, rest = a + done, n - done
        growth = math.log1p(rest / start)
        low, high = _stirling(start), _stirling(start + rest)
        value += rest * math.log(start) + (start + rest - 0.5) * growth - rest + high[0] - low[0]
        slope += growth + low[1] - high[1]
    return value, slope / step, (n - a * slope) / step
