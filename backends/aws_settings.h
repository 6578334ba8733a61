#pragma once

#include <map>
#include <string>

#include "backends/options.h"

// AWS's variables and files, read as the AWS command line reads them. No program is run and no
// metadata service is asked, so a profile that needs either is refused.
namespace strewfs {

using AwsVariables = std::map<std::string, Secret>;

// For options with no keys of their own: fills in the endpoint, region, addressing and `ca_file`
// where they are not set, and sets a `renew` that finds the keys, or throws kUsage. Other options
// stay as they are, since a profile's settings belong to its keys. `given` goes before this
// process's environment. Throws kUsage for a setting that cannot be obeyed.
void apply_aws_settings(S3Options& options, std::string& ca_file, const AwsVariables& given);

}  // namespace strewfs
