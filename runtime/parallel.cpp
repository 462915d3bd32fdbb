#include "runtime/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace kiln {

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work) {
  constexpr int most_threads = 32;  // Each may hold an NVRTC compilation in memory.
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : most_threads;
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto drain = [&] {
    try {
      for (std::size_t index = next++; index < count && !failed; index = next++) work(index);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() + 1 < std::min<std::size_t>(count, std::min(cores, most_threads))) {
    try {
      threads.emplace_back(drain);
    } catch (const std::system_error&) {
      break;  // The threads that did start finish the work.
    }
  }
  drain();
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kiln
