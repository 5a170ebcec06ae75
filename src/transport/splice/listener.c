// Listening sockets.
#include "relay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

// Accepted sockets inherit these options. Takes the descriptor, even when it fails.
int listener_adopt(Relay *relay, int fd) {
  Address address;
  socklen_t size = sizeof address;
  if (socket_get(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP || getsockname(fd, &address.any, &size)) {
    close(fd);
    return -ENOTSOCK;
  }
  fcntl(fd, F_SETFL, O_NONBLOCK);
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  // systemd clears O_NONBLOCK on a socket that it passes to a new process, and so for every process that
  // shares it. An accept that then finds no client gives up after this long, and doesn't stall the relay.
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = 1000}, sizeof(struct timeval));
  socket_prepare(relay, fd);
  // Loopback has no congestion, and a host's default may pace each segment with a timer, as BBR does.
  if (address_is_loopback(&address)) setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
  return relay_own(relay, fd);
}

// Returns a bound socket, which listens once it is given a mode.
int listener_open(Relay *relay, const Address *address, bool ipv6_only, bool free_bind) {
  int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return -errno;
  socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address->any.sa_family == AF_INET6) socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, ipv6_only);
  if (free_bind) socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1); // IPv6 heeds it too
  if (bind(fd, &address->any, address_size(address)) == 0) return listener_adopt(relay, fd);
  int error = -errno;
  close(fd);
  return error;
}

// A listener that is shut down stays bound, and without SO_REUSEADDR nobody can bind beside it.
static int refuse(int fd) {
  Address address;
  socklen_t size = sizeof address;
  if (getsockname(fd, &address.any, &size) || (shutdown(fd, SHUT_RD) && errno != ENOTCONN)) return -errno;
  // Shutting down releases the port only if the kernel chose it. This binds it again, and otherwise fails with EINVAL.
  if (bind(fd, &address.any, size) && errno != EINVAL) return -errno;
  socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 0);
  return 0;
}

int listener_set_mode(Relay *relay, int fd, int mode) {
  relay_unwatch(relay, fd);
  if (mode == QUEUEING) return 0;
  socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (mode == REFUSING) return refuse(fd);
  if (mode == ENDING) return shutdown(fd, SHUT_RD) ? -errno : 0;
  return listen(fd, INT_MAX) ? -errno : relay_watch_listener(relay, fd);
}

// With no descriptor free, accept fails, the client stays queued, and epoll reports the listener for ever. Closing a
// descriptor that is kept in reserve makes room to accept the client and reset it.
static bool turn_away(Relay *relay, int listener) {
  if (relay->reserve_fd < 0) return false;
  close(relay->reserve_fd);
  int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC), error = errno;
  if (fd >= 0) {
    socket_reset(fd);
    relay_emit(relay, EV_DROPPED, 0, listener << 1);
  }
  relay->reserve_fd = eventfd(0, EFD_CLOEXEC);
  errno = error;
  return fd >= 0;
}

// After a lasting error epoll would report the listener again at once. So it is unwatched, and engine.ts retries later.
static bool accept_failed(Relay *relay, int listener) {
  if ((errno == EMFILE || errno == ENFILE) && turn_away(relay, listener)) return true;
  if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return false;
  relay_unwatch(relay, listener);
  relay_emit(relay, EV_ACCEPT_FAILED, 0, listener << 1);
  return false;
}

static bool accept_one(Relay *relay, int listener) {
  Address peer;
  socklen_t size = sizeof peer;
  int fd = accept4(listener, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (fd < 0) return accept_failed(relay, listener);

  int id = link_adopt(relay, fd, &peer);
  if (id < 0) relay_emit(relay, EV_DROPPED, 0, listener << 1);
  else relay_emit(relay, EV_ACCEPTED, id, listener << 1 | address_is_loopback(&peer));
  return true;
}

// accept4 allocates a socket before it looks at the queue, so a call that finds no client is costly. It is therefore
// called once for each epoll report, unless the last batch had clients too, or this batch was full (`busy`).
void listener_ready(Relay *relay, int fd, bool busy) {
  int burst = busy || relay->last_accept_batch + 1 == relay->batches ? ACCEPT_BURST : 1;
  relay->last_accept_batch = relay->batches;
  while (burst-- > 0 && accept_one(relay, fd)) continue;
}
