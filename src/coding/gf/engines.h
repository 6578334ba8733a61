#pragma once

#include "coding/gf/transform.h"

// Each is defined in the file of its name. Nothing outside this folder includes this file.
namespace strewfs {

std::unique_ptr<Transform> make_isal_transform(const Matrix& matrix);
std::unique_ptr<Transform> make_jerasure_transform(const Matrix& matrix);

}  // namespace strewfs
