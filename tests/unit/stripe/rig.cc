#include "tests/unit/stripe/rig.h"

#include <map>
#include <set>

#include "base/log.h"
#include "base/text.h"
#include "stripe/format/share_layout.h"

namespace strewfs {

Rig::Rig(int backend_count, Time time, Duration timeout)
    : options{.runtime = time == Time::kReal ? Runtime{} : Runtime{clock, *random, false},
              .members = members,
              .keys = std::make_shared<Keyring>(Key(noise(Key::kSize))),
              .timeout = timeout,
              .upload_memory_bytes = 128 * kMiB,
              .read_memory_bytes = 64 * kMiB} {
  log::set_level(log::Level::kOff);
  for (int index = 0; index < backend_count; ++index) {
    backends.push_back(std::make_shared<FakeBackend>(options.runtime.clock));
    members.push_back(std::make_unique<Member>(fmt::format("b{}", index), backends.back(), timeout,
                                               options.runtime));
    bring_back(index);
  }
}

Rig::~Rig() {
  for (const auto& backend : backends) backend->thaw();
}

Uploader& Rig::uploader() {
  if (!uploader_) {
    uploader_ = std::make_unique<Uploader>(options);
    uploader_->set_epoch(Epoch{7});
  }
  return *uploader_;
}

Fetcher& Rig::fetcher() {
  if (!fetcher_) fetcher_ = std::make_unique<Fetcher>(options);
  return *fetcher_;
}

void Rig::go_cold() {
  fetcher_ = nullptr;
  for (const auto& backend : backends) backend->forget_requests();
}

std::shared_ptr<PendingStripe> Rig::seal(const Coding& coding, ByteView bytes) {
  auto stripe = uploader().open(spec_of(coding), bytes.size());
  // Uneven pieces, which a convergent scheme takes for its rows.
  for (std::size_t step = 1; !bytes.empty(); ++step) {
    const std::size_t size = std::min(bytes.size(), (step * 7919 % (3 * coding.cell_size)) + 1);
    stripe->append(bytes.first(size));
    bytes = bytes.subspan(size);
  }
  uploader().seal(stripe);
  return stripe;
}

StripePointer Rig::store(const Coding& coding, ByteView bytes) {
  const auto pending = seal(coding, bytes);
  uploader().wait_until_stored({pending});
  return std::make_shared<const Stripe>(pending->stored().value());
}

Bytes Rig::read(const StripePointer& stripe, Range range) {
  Bytes bytes(range.size);
  fetcher().read(stripe, range.offset, bytes);
  return bytes;
}

void Rig::take_away(int index) {
  backends[index]->fail_with(Fault::kUnavailable);
  members[index]->set_offline("taken away");
}

void Rig::bring_back(int index) {
  backends[index]->fail_with(std::nullopt);
  backends[index]->thaw();
  members[index]->set_online(static_cast<MemberId>(index + 1));
}

int Rig::index_of(const Stripe& stripe, int share) {
  return static_cast<int>(stripe.shares.at(share).member) - 1;
}

void Rig::edit_share(const Stripe& stripe, int share,
                     const std::function<void(std::string&)>& edit) {
  holder(stripe, share).tamper([&](auto& objects) { edit(objects.at(share_name(stripe, share))); });
}

void Rig::damage_cell(const Stripe& stripe, int share, std::int64_t row) {
  edit_share(stripe, share,
             [&](std::string& bytes) { bytes[ShareLayout(stripe).cell(row).offset] ^= 1; });
}

void Rig::lose_share(const Stripe& stripe, int share) {
  holder(stripe, share).tamper([&](auto& objects) { objects.erase(share_name(stripe, share)); });
}

std::size_t Rig::count(Verb verb) const {
  std::size_t sum = 0;
  for (const auto& backend : backends) sum += backend->requests(verb).size();
  return sum;
}

std::uint64_t Rig::bytes_fetched() const {
  std::uint64_t sum = 0;
  for (const auto& backend : backends) {
    for (const auto& request : backend->requests(Verb::kGet)) sum += request.range.size;
  }
  return sum;
}

std::size_t Rig::object_count() const {
  std::size_t sum = 0;
  for (const auto& backend : backends) sum += backend->objects().size();
  return sum;
}

void Rig::expect_one_share_of_a_stripe_each() const {
  std::set<std::string> names;
  for (const auto& backend : backends) {
    std::map<std::string, std::string> share_by_stripe;
    for (const auto& request : backend->requests(Verb::kPut)) {
      if (!request.name.starts_with(kShareFolder)) continue;
      EXPECT_TRUE(names.insert(request.name).second) << request.name << " was put twice";
      const auto parts = split(request.name, '-');
      EXPECT_EQ(share_by_stripe.emplace(parts[0], parts[1]).first->second, parts[1]);
    }
  }
}

Coding coding_of(SchemeKind scheme, int data, int parity, std::uint32_t cell_size) {
  const SchemeTraits& traits = traits_of(scheme);
  int secrecy = traits.secrecy_rule == SecrecyRule::kNone ? 0 : 1;
  if (traits.secrecy_rule == SecrecyRule::kAllButOne) secrecy = data - 1;
  return {scheme, traits.default_cipher, data, parity, secrecy, cell_size};
}

Bytes noise(std::size_t size_bytes) {
  Bytes bytes(size_bytes);
  make_stream_random(Key().derive(std::to_string(size_bytes)))->fill(bytes);
  return bytes;
}

Bytes part_of(const Bytes& bytes, Range range) {
  const ByteView part = ByteView(bytes).subspan(range.offset, range.size);
  return {part.begin(), part.end()};
}

std::optional<Fault> fault_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.fault();
  }
  return std::nullopt;
}

bool eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 2000 && !condition(); ++tries) {
    system_clock().sleep_for(std::chrono::milliseconds(5));
  }
  return condition();
}

}  // namespace strewfs
