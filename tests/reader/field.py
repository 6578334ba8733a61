"""GF(2^8), and linear systems over it whose unknowns are byte strings."""

import functools

POWERS = [1]
while len(POWERS) < 255:
    POWERS.append(POWERS[-1] << 1 ^ (0x11D if POWERS[-1] & 0x80 else 0))
LOGARITHMS = {element: exponent for exponent, element in enumerate(POWERS)}


def times(a, b):
    return POWERS[(LOGARITHMS[a] + LOGARITHMS[b]) % 255] if a and b else 0


def inverse(a):
    return POWERS[-LOGARITHMS[a] % 255]


def powers(point, count):
    """The weights that evaluate, at `point`, a polynomial of `count` coefficients."""
    weights = [1]
    while len(weights) < count:
        weights.append(times(weights[-1], point))
    return weights


@functools.cache
def multiples(factor):
    return bytes(times(factor, element) for element in range(256))


def xor(a, b):
    assert len(a) == len(b)
    return (int.from_bytes(a) ^ int.from_bytes(b)).to_bytes(len(a))


def weighted_sum(weights, values):
    return functools.reduce(xor, (v.translate(multiples(w)) for w, v in zip(weights, values)))


def solve(weights_of, known):
    """The values for which `known[i] == weighted_sum(weights_of(i), values)`, as many as known."""
    count = len(known)
    rows = [bytes(weights_of(i)) + value for i, value in known.items()]
    for column in range(count):
        pivot = rows.pop(next(i for i in range(column, count) if rows[i][column]))
        pivot = weighted_sum([inverse(pivot[column])], [pivot])
        rows = [weighted_sum([1, row[column]], [row, pivot]) for row in rows]
        rows.insert(column, pivot)
    return [row[count:] for row in rows]


def interpolate(known, point):
    """The value at `point` of the lowest polynomial through `known`, a map of points to values."""
    coefficients = solve(lambda at: powers(at, len(known)), known)
    return weighted_sum(powers(point, len(known)), coefficients)


def join(shares):
    """A split secret, from a map of z + 1 indices to their shares."""
    return interpolate({i + 1: share for i, share in shares.items()}, 0)
