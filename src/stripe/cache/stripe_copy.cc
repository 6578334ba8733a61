#include "stripe/cache/stripe_copy.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/wire.h"
#include "crypto/gcm.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kCopyBlockBytes = 64 * kKiB;
// A range and a kind on the wire, and then zeros.
constexpr std::size_t kPlainHeadBytes = 21;
constexpr std::size_t kHeadBytes = kPlainHeadBytes + kEnvelopeOverhead;

std::uint64_t size_of_blocks(std::uint64_t size_bytes) {
  return size_bytes + (divide_up(size_bytes, kCopyBlockBytes) * kEnvelopeOverhead);
}

// The block of the record `range` that holds `offset`.
Range block_at(Range range, std::uint64_t offset) {
  return range.intersect({offset - ((offset - range.offset) % kCopyBlockBytes), kCopyBlockBytes});
}

std::optional<std::string> read_envelope(const Descriptor& file, Range place, const Key& key,
                                         std::string_view label) {
  Bytes envelope(place.size);
  try {
    if (read_fully_at(file.get(), place.offset, envelope) < place.size) return std::nullopt;
  } catch (const Error& error) {
    log::debug("pinned data: {}", error.what());
    return std::nullopt;
  }
  return open_envelope(key, label, as_text(envelope));
}

}  // namespace

void StripeCopy::load() {
  if (std::exchange(is_loaded_, true)) return;
  spans_.clear();
  end_ = 0;
  Descriptor file(open(path_.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  if (!file && errno != ENOENT) is_loaded_ = false;  // descriptors may only be short for now
  file_ = file ? std::make_shared<const Descriptor>(std::move(file)) : nullptr;
  if (!file_) return;
  may_have_tail_ = true;
  std::uint64_t synced_bytes = 0;
  for (const Record& record : read_heads(synced_bytes)) {
    if (record.kind == Kind::kDamaged) forget(record.range);
    if (record.kind != Kind::kBytes) continue;
    if (record.blocks_at > synced_bytes && !is_whole(*file_, record)) {
      end_ = record.blocks_at - kHeadBytes;
      return;
    }
    remember(record);
  }
}

std::vector<StripeCopy::Record> StripeCopy::read_heads(std::uint64_t& synced_bytes) {
  std::vector<Record> records;
  const std::string label = to_wire(number_);
  while (const auto head = read_envelope(*file_, {end_, kHeadBytes}, key_, label)) {
    Record record{.blocks_at = end_ + kHeadBytes};
    WireReader wire(*head);
    wire(record.range.offset, record.range.size, record.kind);
    end_ = record.blocks_at + (record.kind == Kind::kBytes ? size_of_blocks(record.range.size) : 0);
    if (record.kind == Kind::kSynced) synced_bytes = record.range.size;
    records.push_back(record);
  }
  return records;
}

std::optional<std::string> StripeCopy::read_block(const Descriptor& file, const Record& record,
                                                  Range block) const {
  const Range place{record.blocks_at + size_of_blocks(block.offset - record.range.offset),
                    block.size + kEnvelopeOverhead};
  return read_envelope(file, place, key_, to_wire(number_, block.offset, block.size));
}

bool StripeCopy::is_whole(const Descriptor& file, const Record& record) const {
  for (std::uint64_t at = record.range.offset; at < record.range.end(); at += kCopyBlockBytes) {
    if (!read_block(file, record, block_at(record.range, at))) return false;
  }
  return true;
}

std::vector<StripeCopy::Span> StripeCopy::spans_in(Range wanted) const {
  std::vector<Span> spans;
  for (auto next = spans_.upper_bound(wanted.offset);
       next != spans_.end() && next->second.range.offset < wanted.end(); ++next) {
    spans.push_back(next->second);
  }
  return spans;
}

std::vector<Range> StripeCopy::gaps_in(Range wanted) const {
  std::vector<Range> gaps;
  std::uint64_t at = wanted.offset;
  for (const Span& span : spans_in(wanted)) {
    if (span.range.offset > at) gaps.push_back({at, span.range.offset - at});
    at = span.range.end();
  }
  if (at < wanted.end()) gaps.push_back({at, wanted.end() - at});
  return gaps;
}

void StripeCopy::remember(const Record& record) {
  forget(record.range);
  spans_[record.range.end()] = {record.range, record};
}

void StripeCopy::forget(Range range) {
  for (const Span& span : spans_in(range)) {
    spans_.erase(span.range.end());
    for (const Range side : {Range{0, range.offset}, Range{range.end(), span.range.size}}) {
      const Range rest = span.range.intersect(side);
      if (rest.size > 0) spans_[rest.end()] = {rest, span.record};
    }
  }
}

std::vector<Range> StripeCopy::lacking(Range wanted) {
  const Lock lock(mutex_);
  load();
  return gaps_in(wanted);
}

StripeCopy::Outcome StripeCopy::read(std::uint64_t offset, MutableByteView out, bool may_write) {
  const Range wanted{offset, out.size()};
  Lock lock(mutex_);
  load();
  if (!gaps_in(wanted).empty()) return Outcome::kLacking;
  const std::vector<Span> spans = spans_in(wanted);
  const std::shared_ptr<const Descriptor> file = file_;
  lock.unlock();

  for (const Span& span : spans) {
    const Range needed = span.range.intersect(wanted);
    for (std::uint64_t at = needed.offset; at < needed.end();) {
      const Range block = block_at(span.record.range, at);
      const std::optional<std::string> bytes = read_block(*file, span.record, block);
      if (!bytes) {
        lock.lock();
        if (file == file_) note_damage(block, may_write);
        return Outcome::kDamaged;
      }
      const Range part = block.intersect(needed);
      copy_bytes(as_bytes(*bytes).subspan(part.offset - block.offset, part.size),
                 out.subspan(part.offset - offset));
      at = part.end();
    }
  }
  return Outcome::kRead;
}

void StripeCopy::note_damage(Range block, bool may_write) {
  forget(block);
  try {
    if (may_write) append(Kind::kDamaged, block);
  } catch (const Error& error) {
    log::debug("pinned data: {}", error.what());
  }
}

// What lies beyond the last whole record goes first, or a later sync would vouch for it.
void StripeCopy::append(Kind kind, Range range, ByteView bytes) {
  if (may_have_tail_ && ftruncate(file_->get(), static_cast<off_t>(end_)) != 0) {
    fail_errno("cannot shorten " + path_);
  }
  const Record record{kind, range, end_ + kHeadBytes};
  std::string head = to_wire(range.offset, range.size, kind);
  head.resize(kPlainHeadBytes);
  std::string sealed = seal_envelope(key_, to_wire(number_), head, random_);
  sealed.reserve(kHeadBytes + size_of_blocks(bytes.size()));
  for (std::uint64_t done = 0; done < bytes.size(); done += kCopyBlockBytes) {
    const Range block = block_at(range, range.offset + done);
    sealed += seal_envelope(key_, to_wire(number_, block.offset, block.size),
                            as_text(bytes.subspan(done, block.size)), random_);
  }
  may_have_tail_ = true;
  write_fully_at(file_->get(), end_, as_bytes(sealed));
  may_have_tail_ = false;
  end_ += sealed.size();
  if (kind == Kind::kBytes) remember(record);
}

void StripeCopy::add(std::uint64_t offset, ByteView bytes) {
  const Lock lock(mutex_);
  ++offers_;
  load();
  if (!is_loaded_) fail_errno("cannot open " + path_);
  if (gaps_in({offset, bytes.size()}).empty()) return;
  if (!file_) {
    file_ = std::make_shared<const Descriptor>(open_file(path_, O_RDWR | O_CREAT | O_NOFOLLOW));
  }
  append(Kind::kBytes, {offset, bytes.size()}, bytes);
}

void StripeCopy::sync() {
  Lock lock(mutex_);
  load();
  const std::shared_ptr<const Descriptor> file = file_;
  const std::uint64_t synced_bytes = end_;
  if (!file) return;
  lock.unlock();
  sync_file(file->get(), path_);
  lock.lock();
  if (file == file_) append(Kind::kSynced, {0, synced_bytes});
}

std::uint64_t StripeCopy::offers() {
  const Lock lock(mutex_);
  return offers_;
}

bool StripeCopy::replace(const std::string& draft, std::uint64_t offers_seen) {
  const Lock lock(mutex_);
  if (offers_ != offers_seen) return false;
  const int result = draft.empty() ? unlink(path_.c_str()) : rename(draft.c_str(), path_.c_str());
  if (result != 0 && errno != ENOENT) fail_errno("cannot replace " + path_);
  is_loaded_ = false;
  file_.reset();
  return true;
}

}  // namespace strewfs
