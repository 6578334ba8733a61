#pragma once

#include <filesystem>

#include "jobs/history/snapshots.h"
#include "tests/simulation/scenario.h"

namespace strewfs::simulation {

// For stories of the journal. The parameter says whether the durability is local.
class Journaling : public Scenario, public testing::WithParamInterface<bool> {
 protected:
  Journaling() : Scenario(layout_for(GetParam())) {}

  static Layout layout_for(bool is_local) {
    Layout layout = plain_layout(3, 1);
    layout.is_local = is_local;
    return layout;
  }

  // A few bytes, which no stripe of their own sends ahead.
  void close_a_file(Machine& machine, const std::string& name, std::size_t size_bytes = 500) {
    Vfs& vfs = machine.daemon->vfs();
    HandleId handle{};
    ASSERT_OK(change_files(machine, [&] {
      const InodeId file = make_file(machine, {InodeId::kRoot, name}, S_IFREG | 0644);
      handle = vfs.files().open_for_writing(file);
      const std::string bytes = chance.noise(size_bytes);
      vfs.contents().write(file, 0, as_bytes(bytes), handle);
      machine.model->write(file, 0, bytes);
      return name;
    }));
    ASSERT_OK(work(machine, "close", [&](Daemon&) { vfs.files().flush(handle); }));
    oracle->keep(machine.number, offer(machine));
    vfs.files().release(handle);
  }

  void delete_file(Machine& machine, const std::string& name) {
    ASSERT_OK(change_files(machine, [&] {
      const InodeId file = machine.model->image().at('/' + name).id;
      machine.daemon->vfs().names().unlink({InodeId::kRoot, name});
      machine.daemon->vfs().names().forget(file, 1);
      machine.model->remove({InodeId::kRoot, name}, false);
      machine.model->forget(file);
      return "delete " + name;
    }));
  }

  // The laptop's journal has the edit, and the desktop goes on running.
  void edit_what_another_deletes(const std::string& name) {
    ASSERT_OK(mount_writer(laptop));
    close_a_file(laptop, name, 8 * kKiB);
    ASSERT_OK(fsync(laptop));
    const InodeId file = laptop.model->image().at('/' + name).id;
    ASSERT_OK(change_files(laptop, [&] {
      laptop.daemon->vfs().contents().write(file, 0, as_bytes("edited"));
      laptop.model->write(file, 0, "edited");
      return "edit " + name;
    }));
    stop(laptop, [] {});
    ASSERT_OK(mount_writer(desktop, true));
    delete_file(desktop, name);
    ASSERT_OK(fsync(desktop));
  }

  // The desktop takes the volume over, changes it, and leaves.
  void write_elsewhere() {
    ASSERT_OK(mount_writer(desktop, true));
    write_and_fsync(desktop);
    ASSERT_OK(close(desktop));
  }

  Failure collect(Machine& machine, Duration grace) {
    return maintain(machine,
                    [&](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
                      collect_garbage(metadata, stripes, progress, grace);
                    });
  }

  static bool shows(Machine& machine, const std::string& name) {
    return machine.model->image().contains('/' + name);
  }

  static std::vector<Snapshot> snapshots_of(Machine& machine) {
    return all_snapshots(*machine.daemon->metadata().view());
  }

  bool volume_has(const std::string& name) {
    bool has_it = false;
    visit("", [&](Daemon& daemon) { has_it = image_of(daemon.vfs()).contains('/' + name); });
    return has_it;
  }

  // The commit reaches one backend, which makes it the head, and no answer comes back.
  void lose_the_answer_to_a_commit(Machine& machine) {
    network.before_call = [has_put = false](const Request& request) mutable {
      request.line.cut |= has_put;
      has_put |= request.verb == Verb::kPut && request.name.starts_with(kLogFolder);
    };
    const std::size_t commits = names_in(0, kLogFolder).size();
    ASSERT_NE(outcome(fsync(machine)), "ok");
    network.before_call = nullptr;
    ASSERT_EQ(names_in(0, kLogFolder).size(), commits + 1);
  }

  static bool has_stand_in(const Machine& machine) {
    return std::filesystem::exists(machine.state_dir + "/spool");
  }
};

}  // namespace strewfs::simulation
