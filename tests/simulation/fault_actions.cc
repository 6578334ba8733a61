// What goes wrong with machines and providers.

#include <filesystem>

#include "pool/space_reserve.h"
#include "tests/simulation/simulation.h"

namespace strewfs::simulation {
namespace {

using On = Action::On;

void crash_now(Simulation& run, Machine& machine) {
  run.journal.note("crash between calls");
  run.crash(machine);
  if (run.chance.one_in(3)) run.lose_state(machine);
  run.mount_writer(machine, run.chance.one_in(2));
}

bool changes_a_share(const Request& request) {
  return request.name.starts_with(kShareFolder) &&
         (request.verb == Verb::kPut || request.verb == Verb::kRemove);
}

bool doom(Simulation& run, Machine& caller, const Request& request) {
  run.journal.note("crash in a call", request.name);
  caller.doomed = request.line.cut = true;
  return true;
}

void crash_in_a_call(Simulation& run, Machine& /*machine*/) {
  run.interrupt(
      [&run](Machine& caller, const Request& request) { return doom(run, caller, request); });
}

void cut_line_in_a_call(Simulation& run, Machine& /*machine*/) {
  run.interrupt([&run](Machine& /*caller*/, const Request& request) {
    run.journal.note("line cut in a call", request.name);
    request.line.cut = true;
    return true;
  });
}

void close_with_backends_away(Simulation& run, Machine& machine) {
  run.write(machine);
  run.journal.note("line cut before closing");
  machine.line->cut = true;
  run.close(machine);
  if (run.chance.one_in(2)) run.mount_writer(machine);
}

// The caller is paused, or its call is held up, perhaps for longer than its lease, while other
// machines go on.
void sleep_in_a_call(Simulation& run, Machine& /*machine*/) {
  run.interrupt([&run](Machine& caller, const Request& request) {
    const auto is_free = [](const Machine& other) {
      return other.doing == Machine::Doing::kNothing;
    };
    if (std::ranges::count_if(run.machines, is_free) < 2 || run.clock.held) return false;
    const auto others_go_on = [&] {
      if (run.chance.one_in(2)) run.clock.sleep_for(std::chrono::seconds(run.chance.below(120)));
      for (Machine& second : run.machines) {
        if (!second.daemon && is_free(second) && run.chance.one_in(3))
          run.mount_writer(second, true);
      }
      for (int steps = run.chance.between(0, 4); steps > 0; --steps) run.step();
    };
    const bool is_paused = run.chance.one_in(2);
    run.journal.note(is_paused ? "paused in a call" : "held up in a call", request.name);
    is_paused ? run.pause(caller, others_go_on) : others_go_on();
    run.journal.note("resumed");
    return true;
  });
}

// A write that finds no room in the journal waits for a commit, and with no threads that may be the
// very one which it has interrupted.
bool may_lack_journal_room(const Simulation& run, Machine& machine) {
  constexpr std::uint64_t kMostUsedBytes = 80 * kKiB;
  if (!run.layout.is_local) return false;
  if (machine.disk->condition != SimulatedDisk::Condition::kFine || machine.disk_changes_left) {
    return true;
  }
  std::uint64_t used_bytes = 2 * machine.daemon->pending_bytes();
  for (const auto& file : std::filesystem::recursive_directory_iterator(machine.state_dir)) {
    const bool counts = file.path().parent_path().filename() == "journal" ||
                        file.path().filename().native().starts_with("catalog.redo");
    if (counts) used_bytes += file.file_size();
  }
  return used_bytes > kMostUsedBytes;
}

// What another thread of the same process might do.
void edit_in_a_call(Simulation& run, Machine& /*machine*/) {
  run.interrupt([&run](Machine& caller, const Request& request) {
    if (caller.doing != Machine::Doing::kWork || !caller.writes() || caller.is_overwriting ||
        caller.is_offline) {
      return false;
    }
    // With no threads, shares are stored and withdrawn amid the uploader's own steps. So are the
    // probe of a blocked backend, and the listing that follows a refusal.
    const bool is_amid_upload =
        changes_a_share(request) || request.name.starts_with(kReserveFolder) ||
        (request.name == kMarkerFolder && request.provider.weather == Weather::kReadOnly);
    if (is_amid_upload || caller.daemon->vfs().catalog().is_in_transaction()) return false;
    if (may_lack_journal_room(run, caller)) return false;
    run.journal.note("files edited in a call", request.name);
    run.write(caller);
    run.edit(caller);
    return true;
  });
}

void start_second_writer(Simulation& run, Machine& machine) {
  const bool waits_for_lease = run.chance.one_in(2);
  if (waits_for_lease) run.clock.sleep_for(std::chrono::seconds(61));
  run.mount_writer(machine, !waits_for_lease);
}

void change_weather(Simulation& run, Machine& /*machine*/) {
  constexpr std::array<std::pair<Weather, std::string_view>, 7> kChoices = {{
      {Weather::kAway, "provider away"},
      {Weather::kAway, "provider away"},
      {Weather::kDenying, "provider denying"},
      {Weather::kFlaky, "provider flaky"},
      {Weather::kFlaky, "provider flaky"},
      {Weather::kReadOnly, "provider read-only"},
      {Weather::kStalling, "provider stalling"},
  }};
  Provider& provider = *run.chance.pick(run.frail);
  const auto& [weather, event] = run.chance.pick(kChoices);
  provider.weather = weather;
  run.journal.note(event, provider.name);
}

void fill_provider(Simulation& run, Machine& /*machine*/) {
  Provider& provider = *run.chance.pick(run.frail);
  // Some are so full that giving up the space reserve makes little room.
  provider.capacity_bytes = run.chance.one_in(2) ? provider.used_bytes() + run.chance.below(20'000)
                                                 : run.chance.below(provider.used_bytes() + 1);
  run.journal.note("provider filled", provider.name);
}

void mend_provider(Simulation& run, Machine& /*machine*/) {
  Provider& provider = *run.chance.pick(run.frail);
  provider.weather = Weather::kFine;
  provider.capacity_bytes.reset();
  run.journal.note("provider back", provider.name);
}

void change_weather_in_a_call(Simulation& run, Machine& /*machine*/) {
  run.interrupt([&run](Machine& caller, const Request& /*request*/) {
    change_weather(run, caller);
    return true;
  });
}

// Losing a newcomer as well as the member that it replaces is more than a volume survives.
bool is_joining(Simulation& run, Provider& provider) {
  return run.change && std::ranges::count(run.providers(), &provider) > 0;
}

void corrupt_objects(Simulation& run, Machine& /*machine*/) {
  if (!run.harsh) return;
  Provider& provider = *run.chance.pick(run.frail);
  if (is_joining(run, provider)) return;
  Objects& objects = provider.objects;
  run.damaged = true;
  for (int count = run.chance.between(1, 8); count > 0 && !objects.empty(); --count) {
    const auto [name, object] = run.chance.pick(objects);
    if (name.starts_with(kMarkerFolder)) run.unmarked.insert(&provider);
    run.journal.note("object corrupted", provider.name + " " + name);
    std::string bytes = *object;
    const std::uint64_t how = run.chance.below(4);
    if (how == 0 || bytes.empty()) {
      objects.erase(name);
      continue;
    }
    if (how == 1) bytes[run.chance.below(bytes.size())] ^= 1;
    if (how == 2) bytes.resize(run.chance.below(bytes.size()));
    if (how == 3) bytes = *run.chance.pick(objects).second;
    objects[name] = std::make_shared<const std::string>(std::move(bytes));
  }
}

void roll_back(Simulation& run, Machine& /*machine*/) {
  if (!run.harsh) return;
  Provider& provider = *run.chance.pick(run.frail);
  if (is_joining(run, provider)) return;
  if (run.chance.one_in(3)) {
    provider.past = provider.objects;
    return;
  }
  run.journal.note("provider rolled back", provider.name);
  run.damaged = true;
  const auto markers_of = [](const Objects& objects) {
    return Objects(objects.lower_bound("marker/"), objects.lower_bound("marker0"));
  };
  if (markers_of(provider.objects) != markers_of(provider.past)) run.unmarked.insert(&provider);
  provider.objects = provider.past;
}

constexpr std::array kFaults = {
    Action{3, On::kWriter, crash_now},
    Action{7, On::kAny, crash_in_a_call},
    Action{3, On::kAny, cut_line_in_a_call},
    Action{2, On::kWriter, close_with_backends_away},
    Action{4, On::kAny, sleep_in_a_call},
    Action{3, On::kAny, edit_in_a_call},
    Action{1, On::kIdle, start_second_writer},
    Action{1, On::kIdle, [](Simulation& run, Machine& machine) { run.lose_state(machine); }},
    Action{6, On::kAny, change_weather},
    Action{1, On::kAny, fill_provider},
    Action{4, On::kAny, corrupt_objects},
    Action{3, On::kAny, roll_back},
    // The ends of faults.
    Action{6, On::kRunning, [](Simulation& run, Machine& machine) { run.mend_line(machine); }},
    Action{8, On::kAny, mend_provider},
    Action{5, On::kAny, [](Simulation& run, Machine&) { run.network.land_late_call(); }},
};

}  // namespace

std::span<const Action> fault_actions() {
  return kFaults;
}

void plan_crash(Simulation& run) {
  crash_in_a_call(run, run.machines[0]);
}

void plan_crash_soon(Simulation& run) {
  run.interrupt_now([&run](Machine& caller, const Request& request) {
    return run.chance.one_in(8) && doom(run, caller, request);
  });
}

void plan_crash_at_a_share(Simulation& run) {
  run.interrupt_now([&run](Machine& caller, const Request& request) {
    return changes_a_share(request) && run.chance.one_in(2) && doom(run, caller, request);
  });
}

void plan_any_fault(Simulation& run) {
  constexpr std::array kPlans = {crash_in_a_call,    crash_in_a_call,         crash_in_a_call,
                                 cut_line_in_a_call, sleep_in_a_call,         sleep_in_a_call,
                                 edit_in_a_call,     change_weather_in_a_call};
  run.chance.pick(kPlans)(run, run.machines[0]);
}

}  // namespace strewfs::simulation
