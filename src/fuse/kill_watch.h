#pragma once

#include <condition_variable>
#include <list>
#include <memory>

#include "base/executor.h"
#include "base/mutex.h"
#include "fuse/libfuse.h"

namespace strewfs {

// Lets a program die while its request waits for the backends.
//
// The kernel holds a caller, even one that has been killed, until its request is answered. It tells
// us of any signal, but few programs expect EINTR from a file. So a thread looks at the requests
// that have been interrupted, and answers EINTR only if the caller has a signal pending that will
// end it. Thread-safe.
class KillWatch {
 public:
  // One request, for as long as it waits.
  class Wait {
   public:
    Wait(KillWatch& watch, fuse_req_t request);
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait() { end(); }

    // False if the request has been answered, and so must not be touched any more.
    bool end();

   private:
    friend class KillWatch;

    KillWatch& watch_;
    fuse_req_t request_;  // null once it has been answered
    std::list<Wait*>::iterator place_;
    bool has_ended_ = false;
  };

  KillWatch();
  ~KillWatch();

  std::size_t waiting_count();

 private:
  void run();

  Mutex mutex_;
  std::condition_variable wake_;
  std::list<Wait*> waits_ GUARDED_BY(mutex_);
  bool is_busy_ GUARDED_BY(mutex_) = false;  // a request has come since the thread last looked
  bool is_asleep_ GUARDED_BY(mutex_) = false;
  bool stopped_ GUARDED_BY(mutex_) = false;
  std::unique_ptr<Executor> thread_;
};

}  // namespace strewfs
