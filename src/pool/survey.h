#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "pool/request_group.h"

namespace strewfs {

template <typename T>
struct Answer {
  Member* member = nullptr;
  T value;
};

// What the members said when each was asked the same.
template <typename T>
struct Survey {
  std::vector<Answer<T>> answers;
  std::vector<RequestGroup::Outcome> failures;

  std::vector<Member*> answered() const {
    std::vector<Member*> members;
    members.reserve(answers.size());
    for (const Answer<T>& answer : answers) members.push_back(answer.member);
    return members;
  }
};

// How long the slow are still waited for once enough have answered.
constexpr Duration kGrace = std::chrono::seconds(2);

// Asks `members` side by side, until all have answered or `grace` after `enough` first holds, or
// until `deadline`. `question` may outlive the call, so it owns all that it touches.
template <typename T>
Survey<T> survey(Clock& clock, const std::vector<Member*>& members,
                 const std::function<T(Backend&, Call&)>& question,
                 const std::function<bool(const Survey<T>&)>& enough = nullptr,
                 Duration grace = kGrace, Instant deadline = Instant::max()) {
  RequestGroup requests(clock);
  const auto values = std::make_shared<std::vector<T>>(members.size());
  for (std::size_t i = 0; i < members.size(); ++i) {
    requests.start(*members[i], [values, question, i](Backend& backend, Call& call) {
      (*values)[i] = question(backend, call);
    });
  }
  Survey<T> result;
  while (std::optional<RequestGroup::Outcome> outcome = requests.next(deadline)) {
    if (outcome->error) {
      result.failures.push_back(std::move(*outcome));
    } else {
      result.answers.push_back({outcome->member, std::move((*values)[outcome->index])});
    }
    if (enough && enough(result)) deadline = std::min(deadline, clock.now() + grace);
  }
  return result;
}

// The answer to a question that only has to succeed.
struct Done {};

}  // namespace strewfs
