#include "backends/http/reply_reader.h"

#include <algorithm>
#include <utility>

#include "backends/retry.h"

namespace strewfs::http {

bool ReplyReader::count_header(std::size_t line_bytes) {
  // libcurl's look-ups take a time that grows with the square of the headers' number.
  constexpr std::size_t kLeastLineBytes = 64;
  header_bytes_ += std::max(line_bytes, kLeastLineBytes);
  if (header_bytes_ > kSmallReplyBytes) {
    flaw_ = "the reply's headers do not end";
    stopped_ = true;
  }
  return !stopped_;
}

void ReplyReader::take_head(int status, Headers headers) {
  has_head_ = true;
  response_.status = status;
  response_.headers = std::move(headers);
  // `rclone serve s3` sends a range with 200. Only the lengths tell it from an ignored Range.
  const std::string_view range = response_.header("content-range");
  if (status == 200 && request_.window && !range.empty() &&
      response_.header("content-length") != range.substr(range.rfind('/') + 1)) {
    response_.status = 206;
  }
}

bool ReplyReader::take_body(ByteView bytes) {
  if (bytes.empty()) return !stopped_;
  if (!in_body_) begin_body();
  response_.received_bytes += bytes.size();
  if (!flaw_.empty()) {
    stopped_ = true;
  } else if (response_.ok() && request_.window) {
    stopped_ = !fill_window(*request_.window, bytes);
  } else {
    stopped_ = !(response_.ok() && request_.take_body ? pass_on(bytes) : append(bytes));
  }
  return !stopped_;
}

void ReplyReader::begin_body() {
  in_body_ = true;
  if (!request_.wants_object && response_.is_labelled_web_page()) flaw_ = kWebPageProblem;
  if (!request_.window || !response_.ok()) return;
  bytes_to_skip_ = request_.window->offset;
  if (response_.status != 206) return;
  const auto start = parse_range_start(response_.header("content-range"));
  if (start && *start <= bytes_to_skip_) {
    bytes_to_skip_ -= *start;
  } else {
    flaw_ = "the server sent another range than was asked for";
  }
}

bool ReplyReader::fill_window(const Window& window, ByteView bytes) {
  const std::size_t skipped = std::min<std::uint64_t>(bytes_to_skip_, bytes.size());
  bytes_to_skip_ -= skipped;
  bytes = bytes.subspan(skipped);
  const MutableByteView room = window.out.subspan(response_.window_bytes);
  const std::size_t taken = std::min(room.size(), bytes.size());
  copy_bytes(bytes.first(taken), room);
  response_.window_bytes += taken;
  // Stopping costs the connection, so a short rest is read and dropped.
  surplus_bytes_ += bytes.size() - taken;
  return surplus_bytes_ <= kSmallReplyBytes;
}

bool ReplyReader::pass_on(ByteView bytes) {
  try {
    request_.take_body(as_text(bytes));
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
  return !failure_;
}

bool ReplyReader::append(ByteView bytes) {
  const std::size_t limit = response_.ok() ? request_.max_reply_bytes : kSmallReplyBytes;
  const std::size_t taken = std::min(bytes.size(), limit - response_.body.size());
  response_.body += as_text(bytes.first(taken));
  response_.too_large = taken < bytes.size();
  return !response_.too_large;
}

Response ReplyReader::finish() {
  if (failure_) std::rethrow_exception(failure_);
  if (!flaw_.empty()) throw PassingError(flaw_);
  response_.is_cut_off = stopped_;
  return std::move(response_);
}

}  // namespace strewfs::http
