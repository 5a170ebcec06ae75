// Listening sockets.
#include "relay.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static bool is_loopback(const Address *address) {
  if (address->any.sa_family == AF_INET) return ntohl(address->v4.sin_addr.s_addr) >> 24 == 127;
  const struct in6_addr *ip = &address->v6.sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == 127);
}

int listener_open(Relay *relay, const Address *address, bool ipv6_only) {
  int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return -errno;
  socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address->any.sa_family == AF_INET6) socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, ipv6_only);
  socket_prepare(relay, fd); // accepted sockets inherit the options
  // Loopback has no congestion, and a host's default may pace each segment with a timer, as BBR does.
  if (is_loopback(address)) setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");

  bool failed = bind(fd, &address->any, address_size(address)) || listen(fd, INT_MAX);
  int error = failed ? -errno : relay_watch_listener(relay, fd);
  if (!error) return fd;
  close(fd);
  return error;
}

void listener_close(Relay *relay, int fd) {
  epoll_ctl(relay->epoll, EPOLL_CTL_DEL, fd, NULL);
  close(fd);
}

// With no descriptor free, a client would stay queued and the listener ready for ever. The reserve
// makes room to turn it away.
static bool turn_away(Relay *relay, int listener) {
  if (relay->reserve_fd >= 0) close(relay->reserve_fd);
  int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
  if (fd >= 0) {
    socket_reset(fd);
    relay_emit(relay, EV_DROPPED, 0, listener << 1);
  }
  relay->reserve_fd = eventfd(0, EFD_CLOEXEC);
  return fd >= 0;
}

static bool accept_one(Relay *relay, int listener) {
  Address peer;
  socklen_t size = sizeof peer;
  int fd = accept4(listener, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (fd < 0) return (errno == EMFILE || errno == ENFILE) && turn_away(relay, listener);

  int id = link_adopt(relay, fd, &peer);
  if (id < 0) relay_emit(relay, EV_DROPPED, 0, listener << 1);
  else relay_emit(relay, EV_ACCEPTED, id, listener << 1 | is_loopback(&peer));
  return true;
}

// An accept that finds nobody has still built and freed a socket, so a second is only tried when
// clients arrive batch after batch.
void listener_ready(Relay *relay, int fd) {
  int burst = relay->last_accept_batch + 1 == relay->batches ? ACCEPT_BURST : 1;
  relay->last_accept_batch = relay->batches;
  while (burst-- > 0 && accept_one(relay, fd)) continue;
}
