#include <malloc.h>

#include <csignal>

#include "backends/open.h"
#include "base/log.h"
#include "cli/verbs.h"
#include "daemon/periodic_task.h"
#include "share_server/http_server.h"

namespace strewfs {
namespace {

// Threads that start after this leave these signals to sigwait.
sigset_t block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

ExitCode run_serve(const Arguments& arguments) {
  const ServerConfig config = load_server_config(arguments.value("CONFIG"));
  std::signal(SIGPIPE, SIG_IGN);
  // Else each thread's arena keeps the bodies that it has freed, and `memory` bounds nothing.
  mallopt(M_MMAP_THRESHOLD, 256 * kKiB);
  // First, so that a server that is started twice by mistake does not take over the backend.
  Descriptor socket = serve::bind_socket(config);
  const std::uint64_t index_bytes = config.memory_bytes / 4;
  serve::DedupStore dedup_store(open_backend(config.backend, config.timeout, system_clock()),
                                arguments.has("--init"), index_bytes);
  serve::Dav dav(config, dedup_store, config.memory_bytes - index_bytes);

  const sigset_t stop_signals = block_stop_signals();
  serve::HttpServer server(config, std::move(socket), dav);
  PeriodicTask doorkeeper("door", std::chrono::milliseconds(250), [&] { server.end_overdue(); });
  doorkeeper.start();
  PeriodicTask collector("gc", config.gc_interval, [&] { dedup_store.collect(); });
  collector.start();
  log::info("serving {} at {}", describe(config.backend), serve::url_of(config));
  int signal = 0;
  sigwait(&stop_signals, &signal);
  return ExitCode::kFine;
}

}  // namespace

Verb serve_verb() {
  return {"serve",
          "Run a share server, which keeps the equal caont-rs cells of several users once",
          {{"CONFIG", "The server's config file"},
           {"--init", "Make a new store if the backend holds none"}},
          run_serve};
}

}  // namespace strewfs
