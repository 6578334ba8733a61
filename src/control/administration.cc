// The commands on members, the key and snapshots.

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "control/commands.h"
#include "daemon/daemon.h"
#include "maintenance/key_change.h"
#include "maintenance/snapshots.h"

namespace strewfs {
namespace {

constexpr std::array kOriginNames = {"owner", "conflict", "unsent"};

std::string bytes_in(const Json& request, const char* key) {
  return std::string(as_text(from_hex(request.value(key, "")).value_or(Bytes())));
}

Json change_key(const Command& command, const std::function<Reshare(const Site&)>& plan) {
  const bool dry_run = command.request.value("dry_run", false);
  Json result;
  const auto plan_and_report = [&](const Site& site) {
    Reshare reshare = plan(site);
    const int secrecy = reshare.secrecy.value_or(0);
    result = {{"dry_run", dry_run},
              {"passphrase", reshare.wrapped.value_or(site.volume.wrapped_key()).has_passphrase},
              {"secrecy", secrecy},
              {"survives", std::ssize(site.head().roster.seats) - secrecy - 1}};
    return reshare;
  };
  if (dry_run) {
    command.daemon.inspect(command.progress, plan_and_report);
  } else {
    command.daemon.maintain(command.progress, [&](const Worksite& site) {
      reshare_key(site.volume, site.log, plan_and_report(site));
    });
  }
  return result;
}

Json to_json(const Snapshot& snapshot) {
  return {{"name", snapshot.name},
          {"time", snapshot.time.seconds},
          {"origin", kOriginNames.at(static_cast<std::size_t>(snapshot.origin))},
          {"inodes", snapshot.inodes},
          {"bytes", snapshot.mapped_bytes}};
}

}  // namespace

Config edited_config(const Command& command) {
  if (!command.mounted) return command.daemon.config();
  const std::string path = bytes_in(command.request, "config");
  return load_config(path.empty() ? command.daemon.config().path : path);
}

Json config_command(const Command& command) {
  return {{"path", to_hex(as_bytes(command.daemon.config().path))}};
}

Json backend_command(const Command& command) {
  const Json& request = command.request;
  const std::string action = request.value("action", "");
  BackendChange change{.name = bytes_in(request, "name"),
                       .dry_run = request.value("dry_run", false),
                       .allow_weaker = request.value("allow_weaker", false),
                       .accept_loss = request.value("accept_loss", false),
                       .reencode = request.value("reencode", false)};
  if (action == "remove") change.kind = BackendChange::Kind::kRemove;
  if (action == "replace") change.kind = BackendChange::Kind::kReplace;
  const BackendChangeReport report =
      command.daemon.change_backend(change, edited_config(command), command.progress);
  Json notes = Json::array();
  for (const std::string& note : report.notes) notes.push_back(printable(note));
  return {{"backend", printable(change.name)},
          {"action", action},
          {"dry_run", change.dry_run},
          {"done_already", report.was_done_already},
          {"rebuilt_stripes", report.moved.rebuilt},
          {"reencoded_stripes", report.moved.reencoded},
          {"bytes", report.moved.bytes},
          {"lost_stripes", report.moved.lost},
          {"notes", std::move(notes)}};
}

Json reshare_command(const Command& command) {
  const Config edited = edited_config(command);
  return change_key(command, [&](const Site& site) { return plan_reshare(site, edited); });
}

// The client has stretched the passphrase, so that the daemon never holds one.
Json passwd_command(const Command& command) {
  std::optional<StretchedPassphrase> passphrase;
  if (const Secret stretched(bytes_in(command.request, "stretched")); !stretched.empty()) {
    passphrase = decode_stretched(stretched);
  }
  return change_key(command, [&](const Site& site) { return plan_passphrase(site, passphrase); });
}

Json snapshot_create_command(const Command& command) {
  Json result;
  command.daemon.maintain(command.progress, [&](const Worksite& site) {
    result = to_json(create_snapshot(site, bytes_in(command.request, "name")));
  });
  return result;
}

Json snapshot_list_command(const Command& command) {
  Json snapshots = Json::array();
  for (const Snapshot& snapshot : all_snapshots(command.daemon.vfs().lock().catalog)) {
    snapshots.push_back(to_json(snapshot));
  }
  return {{"snapshots", std::move(snapshots)}};
}

Json snapshot_delete_command(const Command& command) {
  const std::string name = bytes_in(command.request, "name");
  Json result = to_json(require_snapshot(command.daemon.vfs().lock().catalog, name));
  const bool dry_run = command.request.value("dry_run", false);
  if (!dry_run) {
    command.daemon.maintain(command.progress,
                            [&](const Worksite& site) { delete_snapshot(site, name); });
  }
  result["dry_run"] = dry_run;
  return result;
}

}  // namespace strewfs
