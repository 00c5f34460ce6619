"""The Mills ratio and the quantile function of the standard normal distribution.

Each polynomial's coefficients run from the highest power to the lowest.
"""

import math

import numpy as np

MILLS_COEFFICIENTS = np.array([
    1.3515990755087689e-09, 1.2401133980442928e-08, -1.3040741682711155e-08, -1.4317350442869585e-07,
    9.08409363196798e-08, 1.0518405364537404e-06, -8.312058543802341e-07, -6.911540871716396e-06,
    9.972185047784481e-06, 4.1797125108612746e-05, -0.0001247347706242904, -0.00014882715858108018,
    0.001365858972460602, -0.001999963221976319, -0.00750328279751953, 0.052125502566804774,
    -0.17325473408858127, 0.41364471572283257, -0.785911075546513, 1.241547061574112,
    -1.6678665951889602, 1.9280810471531566,
])  # fmt: skip
"""The polynomial in (z − 5)/(z + 5) that interpolates (z + 5)·`mills_ratio(z)` at 22 Chebyshev nodes."""
MILLS_COEFFICIENT_COUNT = MILLS_COEFFICIENTS.size

AS241_COEFFICIENTS = np.array([
    [2509.0809287301227, 33430.575583588128, 67265.770927008701, 45921.953931549871,
     13731.693765509461, 1971.5909503065514, 133.14166789178438, 3.3871328727963666],
    [5226.4952788528546, 28729.085735721943, 39307.895800092711, 21213.794301586596,
     5394.1960214247511, 687.18700749205791, 42.313330701600911, 1.0],
    [7.7454501427834141e-4, 0.022723844989269185, 0.24178072517745061, 1.2704582524523684,
     3.6478483247632046, 5.7694972214606914, 4.6303378461565453, 1.4234371107496836],
    [1.0507500716444168e-9, 5.4759380849953449e-4, 0.015198666563616457, 0.14810397642748007,
     0.68976733498510000, 1.6763848301838038, 2.0531916266377588, 1.0],
    [2.0103343992922881e-7, 2.7115555687434876e-5, 0.0012426609473880784, 0.026532189526576123,
     0.29656057182850489, 1.7848265399172913, 5.4637849111641144, 6.6579046435011038],
    [2.0442631033899398e-15, 1.4215117583164459e-7, 1.8463183175100547e-5, 7.8686913114561326e-4,
     0.014875361290850615, 0.13692988092273581, 0.59983220655588794, 1.0],
])  # fmt: skip
"""The rational approximations of algorithm AS 241 (Wichura 1988): a numerator row, then a denominator row."""
AS241_COEFFICIENT_COUNT = AS241_COEFFICIENTS.shape[1]
CENTRE_ROW = 0
TAIL_ROW = 2
FAR_TAIL_ROW = 4

# The regions' boundaries and origins, under their names in AS 241.
SPLIT1 = 0.425
SPLIT2 = 5.0
CONST1 = 0.180625  # SPLIT1²
CONST2 = 1.6


def mills_ratio(z: float) -> float:
    """Return R(z) = P(Z > z) divided by the standard normal density at z, for z ≥ 0."""
    reciprocal = 1.0 / (z + 5.0)
    t = (z - 5.0) * reciprocal
    series = 0.0
    for n in range(MILLS_COEFFICIENT_COUNT):
        series = series * t + MILLS_COEFFICIENTS[n]
    return series * reciprocal


def normal_upper_quantile(p: float) -> float:
    """Return the z for which P(Z > z) = p, by algorithm AS 241. It is infinite outside 0 < p < 1."""
    q = 0.5 - p
    if p <= 0.0 or p >= 1.0:
        return math.copysign(math.inf, q)
    if abs(q) <= SPLIT1:
        row = CENTRE_ROW
        r = CONST1 - q**2
        factor = q
    else:
        tail_probability = p if p < 0.5 else 1.0 - p
        r = math.sqrt(-math.log(tail_probability))
        factor = math.copysign(1.0, q)
        if r <= SPLIT2:
            row = TAIL_ROW
            r -= CONST2
        else:
            row = FAR_TAIL_ROW
            r -= SPLIT2
    numerator = 0.0
    denominator = 0.0
    for n in range(AS241_COEFFICIENT_COUNT):
        numerator = numerator * r + AS241_COEFFICIENTS[row, n]
        denominator = denominator * r + AS241_COEFFICIENTS[row + 1, n]
    return factor * numerator / denominator
