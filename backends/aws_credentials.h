#pragma once

#include "backends/options.h"

namespace strewfs {

// `options` with keys from where the AWS tools keep them: its own profile if it names one, else
// the AWS_ variables, else $AWS_PROFILE or the default profile. The region comes along unless one
// is set. No program is run and no metadata service is asked. Throws kUsage if there are none.
S3Options find_aws_credentials(S3Options options);

}  // namespace strewfs
