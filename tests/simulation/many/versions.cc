#include "tests/simulation/many/versions.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace strewfs::simulation::many {

Versions::Version& Versions::at(Serial serial) {
  if (fmt::underlying(serial) < versions_.size()) return versions_[fmt::underlying(serial)];
  throw std::logic_error("a file has a time at which no program wrote");
}

Serial Versions::add(Serial before, std::string bytes) {
  const auto serial = static_cast<Serial>(versions_.size());
  at(before).successors.push_back(serial);
  Version added{.bytes = std::move(bytes),
                .first_alike = serial,
                .predecessor = before,
                .has_holes = at(before).has_holes};
  for (Version& other : versions_) {
    if (other.first_alike == Serial::kNone || other.bytes != added.bytes) continue;
    added.first_alike = other.first_alike;
    added.may_stay = other.may_stay = true;
  }
  versions_.push_back(std::move(added));
  return serial;
}

void Versions::note_revival_of_all() {
  for (Version& version : versions_) version.may_stay = true;
}

// A merge keeps a side's whole set, so each file of it may outlast its end on the other side.
void Versions::note_companions(Serial database, Serial log) {
  companions_.emplace(at(database).first_alike, at(log).first_alike);
  for (const Serial serial : {database, log})
    at(serial).is_of_database = at(serial).may_stay = true;
}

void Versions::promise(const std::vector<Act>& acts) {
  for (const auto& [made, ended] : acts) {
    at(made).is_promised = true;
    at(ended).is_ended = true;
  }
}

void Versions::check_shown(const Shown& shown, std::string_view where,
                           std::string_view log_suffix) {
  const auto serial_at = [&](const std::string& path) {
    return shown.contains(path) ? shown.at(path).serial : Serial::kNone;
  };
  for (const auto& [path, file] : shown) {
    if (file.is_directory()) continue;
    if (file.serial == Serial::kNone || fmt::underlying(file.serial) >= versions_.size() ||
        bytes_of(file.serial).size() != file.size_bytes) {
      return journal_.violate("\"{}\" {} is no version that a machine had", path, where);
    }
    if (!at(file.serial).is_of_database) continue;
    const std::string database =
        path.ends_with(log_suffix) ? path.substr(0, path.size() - log_suffix.size()) : path;
    const std::pair set(serial_at(database), serial_at(database + std::string(log_suffix)));
    if (!companions_.contains({at(set.first).first_alike, at(set.second).first_alike})) {
      journal_.violate("\"{}\" {} is split from its companion: no machine had versions {} and {}",
                       path, where, fmt::underlying(set.first), fmt::underlying(set.second));
    }
  }
}

void Versions::check_bytes(Serial serial, std::string_view bytes, std::string_view where) {
  const Version& version = at(serial);
  const auto fits = [&](char found, char written) {
    return found == written || (version.has_holes && found == 0);
  };
  if (bytes == version.bytes || std::ranges::equal(bytes, version.bytes, fits)) return;
  journal_.violate(
      "{} has wrong bytes: it leaves version {} at {} of {}", where, fmt::underlying(serial),
      std::ranges::mismatch(bytes, version.bytes, fits).in1 - bytes.begin(), version.bytes.size());
}

// Those that are there, were removed, or lead to such a one. Each stands for all that are alike.
std::set<Serial> Versions::find_accounted_for(const Shown& shown) {
  std::set<Serial> found;
  for (const auto& [path, file] : shown) found.insert(at(file.serial).first_alike);
  const auto is_found = [&](Serial serial) { return found.contains(at(serial).first_alike); };
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const Version& version : versions_) {
      if (version.may_be_gone || std::ranges::any_of(version.successors, is_found)) {
        has_grown |= found.insert(version.first_alike).second;
      }
    }
  }
  return found;
}

// To what is made of a touched version, and to what other machines made beside it.
void Versions::spread_touches() {
  std::vector<Serial> rivals;
  for (const Version& version : versions_) {
    if (!version.is_touched) continue;
    for (const Version* own = &version; own->predecessor != Serial::kNone;
         own = &at(own->predecessor)) {
      std::ranges::copy_if(at(own->predecessor).successors, std::back_inserter(rivals),
                           [&](Serial other) { return &at(other) != own; });
    }
  }
  for (const Serial rival : rivals) at(rival).is_touched = true;
  for (Version& version : versions_) {
    if (version.first_alike == Serial::kNone || !version.is_touched) continue;
    version.may_stay = true;
    for (const Serial next : version.successors) at(next).is_touched = true;
  }
}

void Versions::check_outcome(const Shown& shown, Joins joins) {
  spread_touches();
  std::map<Serial, InodeId> inodes;
  for (const auto& [path, file] : shown) {
    if (file.is_directory()) continue;
    const Version& version = at(file.serial);
    if (version.may_stay || (joins == Joins::kMayCross && version.was_copy)) continue;
    if (version.is_ended && (joins == Joins::kNone || !is_conflict_copy(path))) {
      journal_.violate("version {} is back as \"{}\", though it was replaced or removed for good",
                       fmt::underlying(file.serial), path);
    }
    if (inodes.try_emplace(file.serial, file.id).first->second != file.id) {
      journal_.violate("version {} is there twice, once as \"{}\"", fmt::underlying(file.serial),
                       path);
    }
  }
  const std::set<Serial> accounted_for = find_accounted_for(shown);
  for (std::uint32_t number = 1; number < versions_.size(); ++number) {
    if (versions_[number].is_promised && !accounted_for.contains(versions_[number].first_alike)) {
      journal_.violate("version {} is lost, though no machine that showed it removed it", number);
    }
  }
}

}  // namespace strewfs::simulation::many
