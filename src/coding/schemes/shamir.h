#pragma once

#include "coding/gf/linear_code.h"
#include "coding/schemes/coding.h"

namespace strewfs {

constexpr int kFirstCoefficient = kMaxShares;

// Polynomials with `dimension` coefficients. Symbol i is share i, the value at i + 1; symbol
// kFirstCoefficient + j is the coefficient of x^j.
LinearCode shamir_code(int dimension, EngineKind engine);

}  // namespace strewfs
