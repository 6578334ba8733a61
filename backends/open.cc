#include "backends/open.h"

#include <algorithm>
#include <array>

#include "backends/azure.h"
#include "backends/connection_limit.h"
#include "backends/directory.h"
#include "backends/rclone/backend.h"
#include "backends/s3.h"
#include "backends/webdav.h"
#include "base/error.h"
#include "base/log.h"
#include "crypto/random.h"

namespace strewfs {
namespace {

std::string with_prefix(const std::string& place, const std::string& prefix) {
  return prefix.empty() ? place : place + "/" + prefix;
}

std::string location(const DirectoryOptions& options) {
  return options.path;
}

std::string location(const S3Options& options) {
  const std::string url = with_prefix("s3://" + options.bucket, options.prefix);
  return options.endpoint.empty() ? url : url + " at " + options.endpoint;
}

std::string location(const WebDavOptions& options) {
  return options.url;
}

std::string location(const AzureOptions& options) {
  const std::string url =
      with_prefix("azure://" + options.account + "/" + options.container, options.prefix);
  return options.endpoint.empty() ? url : url + " at " + options.endpoint;
}

std::string location(const RcloneOptions& options) {
  return fmt::format("rclone:{}:{}", options.remote, options.path);
}

std::shared_ptr<Backend> open_place(const DirectoryOptions& place,
                                    const http::ClientOptions& client, Clock& clock) {
  return open_directory(place, client.upload_bytes_per_second, client.listing_limits(), clock);
}

std::shared_ptr<Backend> open_place(const auto& place, const http::ClientOptions& client,
                                    Clock& clock) {
  return http::make_backend(make_protocol(place, client, clock), client.listing_limits(), clock);
}

// Every volume has this folder, so no stray one stays behind; its own objects lie a level deeper.
constexpr const char* kTrialFolder = "data";

void read_back(Backend& backend, const ObjectName& name, ByteView written, Call& call) {
  const ByteView middle = written.subspan(written.size() / 4, written.size() / 2);
  Bytes read(middle.size());
  backend.get(name, written.size() / 4, read, call);
  if (!std::ranges::equal(read, middle)) {
    fail(Fault::kDenied, "a trial object came back changed; something on the way rewrites data");
  }
  const std::vector<ObjectInfo> listed = backend.list(kTrialFolder, call);
  if (std::ranges::find(listed, name, &ObjectInfo::name) == listed.end()) {
    fail(Fault::kUnavailable, "a trial object was stored, but its folder's listing lacks it");
  }
}

}  // namespace

std::shared_ptr<Backend> open_backend(const BackendOptions& options, Duration timeout, Clock& clock,
                                      std::uint64_t memory_bytes) {
  const http::ClientOptions client{.ca_file = options.ca_file,
                                   .upload_bytes_per_second = options.upload_bytes_per_second,
                                   .timeout = timeout,
                                   .memory_bytes = memory_bytes};
  std::shared_ptr<Backend> backend = std::visit(
      [&](const auto& place) { return open_place(place, client, clock); }, options.place);
  return options.connections ? limit_connections(backend, *options.connections) : backend;
}

void try_out_backend(Backend& backend, Call& call) {
  const auto bytes = kernel_random().draw<std::array<std::uint8_t, 256>>();
  const ObjectName name = fmt::format("{}/{}", kTrialFolder, to_hex(ByteView(bytes).first(8)));
  backend.create(call);
  backend.put(name, bytes, call);
  try {
    read_back(backend, name, bytes, call);
  } catch (const Error&) {
    try {
      backend.remove(name, call);
    } catch (const Error& second) {
      log::debug("{} is left behind: {}", name, second.what());
    }
    throw;
  }
  backend.remove(name, call);
}

std::string describe(const BackendOptions& options) {
  return std::visit([](const auto& place) { return location(place); }, options.place);
}

}  // namespace strewfs
