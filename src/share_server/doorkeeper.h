#pragma once

#include <cstddef>
#include <list>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/mutex.h"

namespace strewfs::serve {

// Decides which connections may stay, so that nobody can keep others out by holding them.
//
// A connection is a *stranger's* until it has sent a head with a right login, and that user's from
// then on. Strangers have room of their own and a deadline; when the room is full, the one that
// came first must go. When the users' room is full, a connection between requests must go, or else
// one of the user who has the most. To end a connection, the doorkeeper shuts its socket down.
// Thread-safe.
class Doorkeeper {
 public:
  struct Guest {
    int socket = -1;
    Instant came{};
    std::optional<std::string> user;
    bool is_busy = false;  // with a request that has logged in
    bool is_ended = false;
  };

  Doorkeeper(Clock& clock, std::size_t user_room, Duration head_deadline);

  // How many connections can be open at once, those that are being ended included.
  std::size_t most_connections() const;

  // The socket must stay open until `leave`, which ends the guest's life.
  Guest& arrive(int socket);
  void leave(const Guest& guest);

  // False if there is no room for this connection.
  bool begin_request(Guest& guest, const std::string& user);
  void end_request(Guest& guest);

  // Ends the strangers whose deadline has passed.
  void end_overdue();

 private:
  Guest& choose_surplus() REQUIRES(mutex_);

  Clock& clock_;
  const std::size_t user_room_;
  const std::size_t stranger_room_;
  const Duration head_deadline_;
  Mutex mutex_;
  std::list<Guest> guests_ GUARDED_BY(mutex_);  // in the order in which they came
};

}  // namespace strewfs::serve
