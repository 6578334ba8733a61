#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "log/commit.h"
#include "meta/catalog.h"

// A provider may keep what it was sent, and must never see two shares of one stripe. The membership
// holds only hashes of each member's places, which cannot show that two addresses belong to one
// provider. So the catalog records what each hash stands for.
namespace strewfs {

struct KnownPlace {
  std::uint64_t hash = 0;  // as in MemberRecord::places
  std::string address;     // the path or URL, without credentials
  // Who holds it, from wide to narrow: a directory's path with links followed, or "DOMAIN/HOST".
  std::string holder;
  bool is_hidden = false;  // a directory on a remote mount, whose path says nothing of its provider

  bool is_directory() const { return holder.starts_with('/'); }
  bool operator==(const KnownPlace&) const = default;
  static void fields(auto& self, auto& wire) {
    wire(self.hash, self.address, self.holder, self.is_hidden);
  }
};

class PlaceHistory {
 public:
  // What a place may have been sent before a new member takes it.
  enum class Past : std::uint8_t {
    kClean,  // nothing, or only the shares that the member inherits
    kUnknown,
    kServedAnother,
  };

  explicit PlaceHistory(const CatalogView& catalog);

  // Adds the places that `config` lists.
  void learn(const Config& config);
  // Adds those that only `other` knows, as the oldest.
  void learn(const PlaceHistory& other);
  void record(Catalog& catalog) const;

  // `record` has just joined `membership`, at a place that has been learnt.
  Past past_of(const MemberRecord& record, const Membership& membership) const;
  // Where `record` was last found; empty if that is not known.
  std::string address_of(const MemberRecord& record) const;

 private:
  const KnownPlace* find(std::uint64_t hash) const;
  bool is_fixed(std::uint64_t hash) const;
  bool has_been_in(const MemberRecord& record, std::string_view holder) const;
  bool is_in(const MemberRecord& record, std::string_view holder) const;

  // The latest last. A hash has several if its address has led to different holders.
  std::vector<KnownPlace> places_;
};

// Adds the places that `config` lists to those that `catalog` records.
void record_places(Catalog& catalog, const Config& config);

}  // namespace strewfs
