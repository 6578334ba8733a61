#include <future>

#include "base/executor.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/text.h"
#include "cli/mounts.h"
#include "cli/target.h"
#include "cli/verbs.h"
#include "config/units.h"

namespace strewfs {
namespace {

Json request_sync(const std::string& mount_point, const ProgressSink& progress) {
  Connection daemon = connect_to_mount(mount_point);
  send_request(daemon, {{"command", "sync"}, {"everywhere", true}});
  return await_answer(daemon, progress);
}

// On a thread that can be left behind, since a daemon that is stopped blocks even the first call.
Json request_sync_within(Duration timeout, const std::string& directory, const ProgressSink& show) {
  struct Shared {
    explicit Shared(ProgressSink sink) : show(std::move(sink)) {}
    std::promise<Json> answer;
    Mutex mutex;
    std::string progress GUARDED_BY(mutex) = "the daemon has not answered";
    ProgressSink show GUARDED_BY(mutex);  // null once the caller has gone
  };
  const auto shared = std::make_shared<Shared>(show);
  const auto thread = make_thread_pool("sync", 1, Shutdown::kAbandon);
  thread->submit([shared, directory] {
    try {
      shared->answer.set_value(
          request_sync(require_mount_point(directory), [&](const std::string& text) {
            const Lock lock(shared->mutex);
            shared->progress = text;
            if (shared->show) shared->show(text);
          }));
    } catch (const std::exception&) {
      shared->answer.set_exception(std::current_exception());
    }
  });
  std::future<Json> answer = shared->answer.get_future();
  if (answer.wait_for(timeout) == std::future_status::ready) return answer.get();
  const Lock lock(shared->mutex);
  shared->show = nullptr;
  fail(Fault::kFailed, "{} is not synced after {}: {}; the daemon goes on storing it", directory,
       format_duration(timeout), shared->progress);
}

Json sync_directory(const Arguments& arguments) {
  ProgressLine progress;
  const std::string directory = arguments.value("DIR");
  if (!arguments.has("--timeout")) {
    return request_sync(require_mount_point(directory), progress.sink());
  }
  const std::optional<Duration> timeout = parse_duration(arguments.value("--timeout"));
  if (!timeout || *timeout == Duration()) {
    fail(Fault::kUsage, "--timeout takes a time such as 30s or 10min, not \"{}\"",
         printable(arguments.value("--timeout")));
  }
  return request_sync_within(*timeout, directory, progress.sink());
}

ExitCode run_sync(const Arguments& arguments) {
  const Json report = sync_directory(arguments);
  if (report.value("paused", false)) {
    log::warning("all is uploaded, but the mount stays paused until `strewfs resume`");
  }
  for (const Json& backend : report.value("behind", Json::array())) {
    log::warning("all is committed, but backend {} has yet to catch up; see `strewfs status`",
                 backend.get<std::string>());
  }
  return ExitCode::kFine;
}

}  // namespace

Verb sync_verb() {
  return {"sync",
          "Return once everything is on the backends",
          {{"DIR", "The mount point"},
           {"--timeout TIME", "Fail if that takes longer; by default only silence is a failure"}},
          run_sync};
}

}  // namespace strewfs
