#include "share_server/doorkeeper.h"

#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <ranges>

namespace strewfs::serve {
namespace {

using Guest = Doorkeeper::Guest;

// One volume can open about so many at once, and each is a stranger's until its head is read.
constexpr std::size_t kLeastStrangerRoom = 64;
// For the connections that are ended, and whose threads have yet to notice.
constexpr std::size_t kRoomToLeave = 128;

bool is_stranger(const Guest& guest) {
  return !guest.is_ended && !guest.user;
}

bool is_user(const Guest& guest) {
  return !guest.is_ended && guest.user;
}

void show_out(Guest& guest) {
  guest.is_ended = true;
  shutdown(guest.socket, SHUT_RDWR);
}

}  // namespace

Doorkeeper::Doorkeeper(Clock& clock, std::size_t user_room, Duration head_deadline)
    : clock_(clock),
      user_room_(user_room),
      stranger_room_(std::max(user_room, kLeastStrangerRoom)),
      head_deadline_(head_deadline) {}

std::size_t Doorkeeper::most_connections() const {
  return user_room_ + stranger_room_ + kRoomToLeave;
}

Guest& Doorkeeper::arrive(int socket) {
  const Lock lock(mutex_);
  if (std::cmp_greater_equal(std::ranges::count_if(guests_, is_stranger), stranger_room_)) {
    show_out(*std::ranges::find_if(guests_, is_stranger));
  }
  guests_.push_back({.socket = socket, .came = clock_.now()});
  return guests_.back();
}

void Doorkeeper::leave(const Guest& guest) {
  const Lock lock(mutex_);
  guests_.remove_if([&](const Guest& other) { return &other == &guest; });
}

bool Doorkeeper::begin_request(Guest& guest, const std::string& user) {
  const Lock lock(mutex_);
  guest.user = user;
  guest.is_busy = true;
  if (std::cmp_greater(std::ranges::count_if(guests_, is_user), user_room_)) {
    show_out(choose_surplus());
  }
  return !guest.is_ended;
}

Guest& Doorkeeper::choose_surplus() {
  std::map<std::string, int> held;
  for (const Guest& guest : guests_) {
    if (is_user(guest)) ++held[*guest.user];
  }
  // Among equals the newest goes, since it has the least to lose.
  return *std::ranges::max_element(std::views::reverse(guests_), {}, [&](const Guest& guest) {
    return is_user(guest) ? std::pair(!guest.is_busy, held[*guest.user]) : std::pair(false, 0);
  });
}

void Doorkeeper::end_request(Guest& guest) {
  const Lock lock(mutex_);
  guest.is_busy = false;
}

void Doorkeeper::end_overdue() {
  const Lock lock(mutex_);
  for (Guest& guest : guests_) {
    if (is_stranger(guest) && clock_.now() - guest.came >= head_deadline_) show_out(guest);
  }
}

}  // namespace strewfs::serve
