#include "jobs/side_by_side.h"

#include <exception>
#include <latch>
#include <vector>

namespace strewfs {

void run_side_by_side(const Runtime& runtime, std::size_t count, int width,
                      const std::function<void(std::size_t)>& step) {
  std::vector<std::exception_ptr> failures(count);
  std::latch ended(static_cast<std::ptrdiff_t>(count));
  const auto threads = runtime.make_executor("maintenance", width, Shutdown::kJoin);
  for (std::size_t i = 0; i < count; ++i) {
    threads->submit([&, i] {
      try {
        step(i);
      } catch (...) {
        failures[i] = std::current_exception();
      }
      ended.count_down();
    });
  }
  ended.wait();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace strewfs
