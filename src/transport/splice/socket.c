// Socket options, and what they are for.
#include "relay.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

// SO_BUF_LOCK and its bits, which older headers lack.
enum { BUFFER_LOCKS = 72, SEND_LOCK = 1, RECEIVE_LOCK = 2 };

// Relaying works without any one option, so a refusal is passed over.
void socket_set(int fd, int level, int name, int value) {
  setsockopt(fd, level, name, &value, sizeof value);
}

int socket_get(int fd, int level, int name) {
  int value;
  socklen_t size = sizeof value;
  return getsockopt(fd, level, name, &value, &size) ? -1 : value;
}

void socket_prepare(const Relay *relay, int fd) {
  socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  socket_set(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, relay->tuning.usual_buffer_bytes / 4);
  socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, relay->tuning.keepalive_idle_s);
  socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, relay->tuning.keepalive_interval_s);
  socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, relay->tuning.keepalive_count);
  socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

// The kernel doesn't resize a buffer that is locked. Before Linux 5.14, setting its size locks it for good.
static void lock_buffer(int fd, int lock, bool locked) {
  int locks = socket_get(fd, SOL_SOCKET, BUFFER_LOCKS);
  socket_set(fd, SOL_SOCKET, BUFFER_LOCKS, locked ? locks | lock : locks & ~lock);
}

bool sockets_can_unlock(void) {
  int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool can = socket_get(fd, SOL_SOCKET, BUFFER_LOCKS) >= 0;
  close(fd);
  return can;
}

// Sets a receive buffer's first size and unlocks it, so that the kernel may still grow it.
void socket_start_small(int fd, int size) {
  socket_set(fd, SOL_SOCKET, SO_RCVBUF, size / 2);
  socket_set(fd, SOL_SOCKET, BUFFER_LOCKS, 0);
}

// Sets the receive buffer, and returns the size that it got. SO_RCVBUF doubles its value, and stops at
// net.core.rmem_max. Raising SO_RCVLOWAT makes the kernel grow an unlocked buffer past that. TCP_WINDOW_CLAMP alone
// wouldn't bound memory, since the window reopens until the buffer is full.
int socket_size_receive(int fd, int size) {
  socket_set(fd, SOL_SOCKET, SO_RCVBUF, size / 2);
  int got = socket_get(fd, SOL_SOCKET, SO_RCVBUF);
  if (got < size - 1) {
    lock_buffer(fd, RECEIVE_LOCK, false);
    socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, size / 2);
    socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
    lock_buffer(fd, RECEIVE_LOCK, true);
    got = socket_get(fd, SOL_SOCKET, SO_RCVBUF);
  }
  socket_set(fd, IPPROTO_TCP, TCP_WINDOW_CLAMP, got);
  return got;
}

void socket_size_send(int fd, int size, bool locked) {
  socket_set(fd, SOL_SOCKET, SO_SNDBUF, size / 2);
  if (!locked) lock_buffer(fd, SEND_LOCK, false);
}

struct tcp_info socket_info(int fd) {
  struct tcp_info info = {0};
  getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
  return info;
}

SocketMemory socket_memory(int fd) {
  uint32_t of[SK_MEMINFO_VARS] = {0};
  getsockopt(fd, SOL_SOCKET, SO_MEMINFO, of, &(socklen_t){sizeof of});
  return (SocketMemory){of[SK_MEMINFO_RMEM_ALLOC], of[SK_MEMINFO_RCVBUF], of[SK_MEMINFO_WMEM_QUEUED]};
}

// A socket that only receives measures its round trip from the data that arrives. While bytes wait for
// their reader, that includes the wait.
SocketPath socket_path(int fd, bool backlogged) {
  struct tcp_info info = socket_info(fd);
  return (SocketPath){MAX(info.tcpi_rtt, backlogged ? 0 : info.tcpi_rcv_rtt) / 1000, info.tcpi_advmss};
}

// The largest window that it can have offered. Those bytes take up to twice as much buffer.
int socket_window(int fd) {
  return socket_info(fd).tcpi_rcv_ssthresh;
}

// The room that the peer has offered. This is tcpi_snd_wnd, which the C library's tcp_info lacks. Linux before 5.4
// doesn't fill it in, and the peer then seems to have plenty.
int socket_peer_window(int fd) {
  struct {
    char earlier_fields[228];
    int window;
  } info = {.window = INT32_MAX};
  getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
  return info.window;
}

int socket_unread(int fd) {
  int bytes;
  return ioctl(fd, SIOCINQ, &bytes) ? 0 : bytes;
}

// Bytes written that the peer hasn't acknowledged.
int socket_queued(int fd) {
  int bytes;
  return ioctl(fd, SIOCOUTQ, &bytes) ? 0 : bytes;
}

// Only for a socket that will be written no more. If this returns false, epoll reports EPOLLOUT once all has been sent.
bool socket_has_sent_all(int fd) {
  int unsent;
  if (ioctl(fd, SIOCOUTQNSD, &unsent) || unsent == 0) return true;
  socket_set(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1);
  struct pollfd question = {.fd = fd, .events = POLLOUT};
  return poll(&question, 1, 0) != 0;
}

// Splice corks between its batches of pages. If the next batch is then refused for want of room, the
// corked bytes that take up the room would wait 200 ms for a timer. Setting this option again sends them.
void socket_uncork(int fd) {
  socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

// Delays the last ACK of a connecting socket's handshake, so that it shares a packet with the first bytes.
void socket_hold_ack(int fd) {
  socket_set(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
}

// Sends the ACK that socket_hold_ack kept back. If the client has sent nothing yet, it would otherwise wait 200 ms.
void socket_send_ack(int fd) {
  socket_set(fd, IPPROTO_TCP, TCP_QUICKACK, 1);
}

// Binds to an address that isn't this host's. The port is left for connect to choose, so that it stays free for others.
int socket_bind_foreign(int fd, const Address *source) {
  socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  // IPv6 sockets heed both options too.
  if (setsockopt(fd, IPPROTO_IP, IP_TRANSPARENT, &(int){1}, sizeof(int))) return -errno;
  return bind(fd, &source->any, address_size(source)) ? -errno : 0;
}

void socket_reset(int fd) {
  struct linger abort = {.l_onoff = 1, .l_linger = 0};
  setsockopt(fd, SOL_SOCKET, SO_LINGER, &abort, sizeof abort);
  close(fd);
}

socklen_t address_size(const Address *address) {
  return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

bool address_is_loopback(const Address *address) {
  if (address->any.sa_family == AF_INET) return ntohl(address->v4.sin_addr.s_addr) >> 24 == 127;
  const struct in6_addr *ip = &address->v6.sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == 127);
}
