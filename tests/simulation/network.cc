#include "tests/simulation/network.h"

#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "pool/numbered_names.h"
#include "stripe/format/share_layout.h"
#include "stripe/format/stripe.h"

namespace strewfs::simulation {
namespace {

using std::chrono::seconds;

constexpr std::array kVerbNames = {"put", "get", "list", "remove", "ask"};
constexpr std::uint64_t kUsualCapacityBytes = kGiB;

// A repair changes only the rest of a share's name.
std::string identity_of(const ObjectName& name) {
  if (!epoch_of_share(name)) return name;
  const auto parts = split(name, '-');
  return fmt::format("{}-{}", parts[0], parts[1]);
}

// A share ends in its table: a salt, and for each row a digest of once or twice the salt's size.
bool differs_in_a_salt_at_most(std::string_view one, std::string_view other) {
  if (one.size() != other.size()) return false;
  const std::size_t rest = one.end() - std::ranges::mismatch(one, other).in1;
  const std::size_t digest_bytes = (rest - 1) / kTableSaltBytes * kTableSaltBytes;
  return digest_bytes > 0 && one.ends_with(other.substr(other.size() - digest_bytes));
}

}  // namespace

std::uint64_t Provider::used_bytes() const {
  std::uint64_t sum = 0;
  for (const auto& [object_name, bytes] : objects) sum += bytes->size();
  return sum;
}

class Network::Connection final : public Backend {
 public:
  Connection(Network& network, Provider& provider, std::shared_ptr<Line> line)
      : network_(network), provider_(provider), line_(std::move(line)) {}

  void put(const ObjectName& name, ByteView bytes, Call& /*call*/) override {
    const LateCall put{&provider_, name, network_.audit(provider_, name, bytes)};
    travel(Verb::kPut, name, &put);
    std::optional<Fault>& refusal = line_->heard[&provider_].refusal;
    const auto capacity = provider_.capacity_bytes;
    if (is_read_only()) {
      network_.journal_.note("put refused as read-only");
      fail(*(refusal = read_only_fault()), "it is read-only");
    }
    if (capacity && provider_.used_bytes() + provider_.unfreed_bytes + bytes.size() > *capacity) {
      network_.journal_.note("put refused as full");
      fail(*(refusal = Fault::kFull), "no space left");
    }
    refusal.reset();
    const Plant plant = network_.plant_;
    if ((plant == Plant::kSharesStoredLate && epoch_of_share(name)) ||
        (plant == Plant::kCommitsStoredLate && name.starts_with(kLogFolder))) {
      unsynced_.push_back(name);
    }
    if (name.starts_with(kLeaseFolder)) own_claims_.insert(name);
    provider_.objects[name] = put.bytes;
  }

  void get(const ObjectName& name, std::uint64_t offset, MutableByteView out,
           Call& /*call*/) override {
    const ByteView bytes = as_bytes(fetch(name));
    if (offset + out.size() > bytes.size()) fail(Fault::kCorrupt, "{} ends too soon", name);
    copy_bytes(bytes.subspan(offset, out.size()), out);
  }

  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& /*call*/) override {
    const std::string& bytes = fetch(name);
    if (bytes.size() > max_bytes) fail(Fault::kCorrupt, "{} is too large", name);
    return bytes;
  }

  std::vector<ObjectInfo> list(const std::string& folder, Call& /*call*/) override {
    travel(Verb::kList, folder);
    const bool hide = network_.plant_ == Plant::kClaimsHidden && folder == kLeaseFolder;
    const std::string prefix = folder + "/";
    std::vector<ObjectInfo> found;
    for (auto at = provider_.objects.lower_bound(prefix);
         at != provider_.objects.end() && at->first.starts_with(prefix); ++at) {
      if (hide && !own_claims_.contains(at->first)) continue;
      found.push_back({at->first, at->second->size()});
    }
    return found;
  }

  void remove(const ObjectName& name, Call& /*call*/) override {
    const LateCall removal{&provider_, name, nullptr};
    travel(Verb::kRemove, name, &removal);
    if (is_read_only()) {
      network_.journal_.note("removal refused as read-only");
      fail(read_only_fault(), "it is read-only");
    }
    const auto removed = provider_.objects.extract(name);
    if (network_.plant_ == Plant::kRemovalsFreeNothing && removed && epoch_of_share(name)) {
      provider_.unfreed_bytes += removed.mapped()->size();
    }
    if (network_.plant_ != Plant::kRemovalsTakeMore || !epoch_of_share(name)) return;
    const auto next = provider_.objects.upper_bound(name);
    if (next != provider_.objects.end() && epoch_of_share(next->first))
      provider_.objects.erase(next);
  }

  void create(Call& /*call*/) override { travel(Verb::kOther, "create"); }

  std::optional<Space> space(Call& /*call*/) override {
    if (!provider_.tells_space) return std::nullopt;
    travel(Verb::kOther, "space");
    const std::uint64_t total = provider_.capacity_bytes.value_or(kUsualCapacityBytes);
    return Space{total, total - std::min(total, provider_.used_bytes())};
  }

 private:
  const std::string& fetch(const ObjectName& name) {
    travel(Verb::kGet, name);
    const auto found = provider_.objects.find(name);
    if (found != provider_.objects.end()) return *found->second;
    // What a place without a marker lacks is not known to be missing (invariant 5).
    const auto marker = provider_.objects.lower_bound(std::string(kMarkerFolder));
    const bool is_marked =
        marker != provider_.objects.end() && marker->first.starts_with(kMarkerFolder);
    if (name.starts_with(kShareFolder) && is_marked && !line_->heard[&provider_].was_slow) {
      line_->missed_shares.insert(name);
    }
    fail(Fault::kNotFound, "{} does not exist", name);
  }

  bool is_read_only() const { return provider_.weather == Weather::kReadOnly && !network_.calm; }
  // Credentials are denied, while a disk fails.
  Fault read_only_fault() const { return provider_.tells_space ? Fault::kFailed : Fault::kDenied; }

  // Returns if the call gets through.
  void travel(Verb verb, std::string_view name, const LateCall* change = nullptr) {
    if (line_->on_call) line_->on_call(verb, name);
    Line::Heard& heard = line_->heard[&provider_];
    try {
      brave_weather(verb, name, change);
      heard.has_lost_listing = heard.has_lost_put = false;
    } catch (const Error&) {
      heard.has_lost_listing |= verb == Verb::kList;
      heard.has_lost_put |= verb == Verb::kPut;
      throw;
    }
  }

  void brave_weather(Verb verb, std::string_view name, const LateCall* change) {
    if (provider_.is_gone) fail(Fault::kUnavailable, "it is gone");
    if (network_.calm) return;
    const Instant start = network_.clock_.now();
    if (!line_->cut && network_.before_call) network_.before_call({*line_, provider_, verb, name});
    bool& was_slow = line_->heard[&provider_].was_slow;
    was_slow |= network_.clock_.now() > start;
    network_.journal_.trace(provider_.name, kVerbNames.at(static_cast<int>(verb)), name);
    const auto lose = [&](std::string_view why, bool was_under_way) {
      network_.journal_.trace(provider_.name, "failed:", why);
      // Only this listing tells a refusal from an outage.
      if (verb == Verb::kList && name == kMarkerFolder) line_->heard[&provider_].refusal.reset();
      if (change != nullptr && was_under_way) network_.leave_remains(*change);
      fail(Fault::kUnavailable, "{}", why);
    };

    // Calls to different providers run side by side, so a cut catches one on each.
    const bool was_connected = std::exchange(connected_, !line_->cut);
    if (line_->cut) {
      for (const ObjectName& lost : std::exchange(unsynced_, {})) provider_.objects.erase(lost);
      lose("the line is cut", was_connected && !line_->was_idle_when_cut);
    }
    Chance& chance = network_.chance_;
    const Weather weather = provider_.weather;
    if (weather == Weather::kAway) lose("it is away", false);
    if (weather == Weather::kDenying) fail(Fault::kDenied, "access is denied");
    if (weather == Weather::kFlaky && chance.one_in(change != nullptr ? 3 : 12)) {
      lose("the reply is lost", true);
    }
    if (weather == Weather::kStalling && chance.one_in(8)) {
      const bool for_good = chance.one_in(3);
      network_.journal_.note("call stalled");
      was_slow = true;
      network_.clock_.sleep_for(seconds(for_good ? 27 : chance.between(1, 10)));
      if (for_good) lose("no answer", true);
    }
  }

  Network& network_;
  Provider& provider_;
  const std::shared_ptr<Line> line_;
  bool connected_ = true;
  // For planted faults.
  std::vector<ObjectName> unsynced_;
  std::set<ObjectName> own_claims_;
};

Network::Network(Chance& chance, Clock& clock, Journal& journal, Plant plant)
    : chance_(chance), clock_(clock), journal_(journal), plant_(plant) {}

Provider& Network::provider(const std::string& name) {
  return providers_.try_emplace(name, Provider{.name = name}).first->second;
}

std::shared_ptr<Backend> Network::connect(const std::string& name, std::shared_ptr<Line> line) {
  return std::make_shared<Connection>(*this, provider(name), std::move(line));
}

Object Network::audit(Provider& provider, const ObjectName& name, ByteView bytes) {
  if (epoch_of_share(name)) {
    const auto parts = split(name, '-');
    const std::string& share =
        provider.share_by_stripe.try_emplace(std::string(parts[0]), parts[1]).first->second;
    if (share != parts[1]) {
      journal_.violate("invariant 7: {} was sent share {} and {}", provider.name, share, name);
    }
  }
  Object& first = sent_[identity_of(name)];
  if (first && *first == as_text(bytes)) return first;
  const bool is_new_table = are_shares_signed && epoch_of_share(name) &&
                            signed_names_.insert(name).second && first &&
                            differs_in_a_salt_at_most(*first, as_text(bytes));
  if (first && !is_new_table)
    journal_.violate("invariant 1: {} was sent with different bytes", name);
  return first = std::make_shared<const std::string>(as_text(bytes));
}

bool Network::keeps_share(const Provider& provider, const ObjectName& name) const {
  const auto found = provider.objects.find(name);
  return found != provider.objects.end() && found->second == sent_.at(identity_of(name)) &&
         std::ranges::none_of(
             late_, [&](const LateCall& call) { return !call.bytes && call.name == name; });
}

void Network::leave_remains(const LateCall& call) {
  Objects& objects = call.provider->objects;
  const std::uint64_t fate = chance_.below(4);
  if (fate == 0) {
    journal_.note("failed call dropped", call.name);
  } else if (fate == 1) {
    journal_.note("failed call delayed", call.name);
    late_.push_back(call);
  } else if (!call.bytes) {
    journal_.note("failed removal took effect", call.name);
    objects.erase(call.name);
  } else if (fate == 2) {
    journal_.note("failed put took effect", call.name);
    objects[call.name] = call.bytes;
  } else {
    journal_.note("failed put torn", call.name);
    objects.try_emplace(call.name, std::make_shared<const std::string>(
                                       *call.bytes, 0, chance_.below(call.bytes->size())));
  }
}

void Network::land_late_call() {
  if (late_.empty()) return;
  std::swap(chance_.pick(late_), late_.back());
  const auto [provider, name, bytes] = std::move(late_.back());
  late_.pop_back();
  journal_.note("delayed call landed", provider->name + " " + name);
  if (bytes) {
    provider->objects[name] = bytes;
  } else {
    provider->objects.erase(name);
  }
}

}  // namespace strewfs::simulation
