// What a connection holds in the kernel: socket options, pipes and socket buffers.
#include "relay.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#ifndef SO_BUF_LOCK
#define SO_BUF_LOCK 72
#endif
enum { RECEIVE_LOCKED = 2 };

// Relaying works without any one option, so a refusal is passed over.
void socket_set(int fd, int level, int name, int value) {
  setsockopt(fd, level, name, &value, sizeof value);
}

void socket_prepare(const Relay *relay, int fd) {
  socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, relay->tuning.keepalive_idle_s);
  socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, relay->tuning.keepalive_interval_s);
  socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, relay->tuning.keepalive_count);
  socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

// The kernel doubles the figure, and stops tuning the buffer.
void socket_bound_receive(int fd, int bytes) {
  socket_set(fd, SOL_SOCKET, SO_RCVBUF, bytes / 2);
}

// SO_RCVBUF stops at net.core.rmem_max, often 208 KiB. A low-water mark grows an unlocked buffer within
// the larger limit of automatic tuning: to itself, or before Linux 6.6 to twice that.
static void resize_receive(int fd, int bytes) {
  int granted = bytes;
  socklen_t size = sizeof granted;
  socket_bound_receive(fd, bytes);
  getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &granted, &size);
  if (granted < bytes / 2) {
    socket_set(fd, SOL_SOCKET, SO_BUF_LOCK, 0);
    socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, bytes / 2);
    socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
    socket_set(fd, SOL_SOCKET, SO_BUF_LOCK, RECEIVE_LOCKED);
  }
  socket_set(fd, IPPROTO_TCP, TCP_WINDOW_CLAMP, bytes); // or the window would stay as it was
}

// A write tops up the last queued segment to 64 KiB whatever TCP_NOTSENT_LOWAT says; this heeds it.
// After a no, epoll reports when there is room.
bool socket_has_room(int fd) {
  struct pollfd question = {.fd = fd, .events = POLLOUT};
  return poll(&question, 1, 0) != 0;
}

// Splice corks between its batches of pages. If the next batch is then refused for want of room, the
// corked bytes that take up the room would wait 200 ms for a timer. Setting this option again sends them.
void socket_uncork(int fd) {
  socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

// On a socket that connects, this keeps the handshake's last ACK back to ride on the first bytes.
void socket_hold_ack(int fd) {
  socket_set(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
}

// With no bytes to ride on, that ACK would wait 200 ms.
void socket_send_ack(int fd) {
  socket_set(fd, IPPROTO_TCP, TCP_QUICKACK, 1);
}

void socket_reset(int fd) {
  struct linger abort = {.l_onoff = 1, .l_linger = 0};
  setsockopt(fd, SOL_SOCKET, SO_LINGER, &abort, sizeof abort);
  close(fd);
}

socklen_t address_size(const Address *address) {
  return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

bool pipe_borrow(Relay *relay, Pipe *pipe) {
  if (relay->tuning.pipes == 0) return false;
  if (relay->spare_count > 0) {
    *pipe = relay->spare_pipes[--relay->spare_count];
    return true;
  }
  int ends[2];
  if (relay->pipe_count >= relay->tuning.pipes || pipe2(ends, O_NONBLOCK | O_CLOEXEC)) return false;
  fcntl(ends[0], F_SETPIPE_SZ, relay->tuning.pipe_bytes); // if refused, a small pipe still works
  *pipe = (Pipe){.out = ends[0], .in = ends[1]};
  relay->pipe_count++;
  return true;
}

// A pipe with bytes in it would hand them to its next borrower.
void pipe_return(Relay *relay, Pipe *pipe, bool empty) {
  if (empty && relay->spare_count < MAX_SPARE_PIPES) {
    relay->spare_pipes[relay->spare_count++] = *pipe;
  } else {
    close(pipe->out);
    close(pipe->in);
    relay->pipe_count--;
  }
  *pipe = (Pipe){-1, -1};
}

void pipes_close(Relay *relay) {
  while (relay->spare_count > 0) pipe_return(relay, &relay->spare_pipes[--relay->spare_count], false);
}

static void set_width(const Relay *relay, Link *link, int from, Width width) {
  const Tuning *tuning = &relay->tuning;
  Side *source = &link->side[from];
  int receive = width == WIDE ? tuning->wide_receive_bytes : tuning->narrow_receive_bytes;
  int unsent = width == WIDE ? tuning->wide_unsent_bytes : tuning->narrow_unsent_bytes;
  bool already_smaller = width == NARROW && from == BACKEND && source->width == INITIAL;
  if (!already_smaller) resize_receive(source->fd, receive);
  socket_set(link->side[!from].fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, unsent);
  source->width = width;
}

// A free place, or else that of a flow that has gone quiet. Not a stalled one's: its buffers are full.
static int find_wide_place(const Relay *relay) {
  int found = -1;
  for (int i = 0; i < relay->tuning.wide_flows; i++) {
    if (!relay->wide[i].link) return i;
    const Side *other = &relay->wide[i].link->side[relay->wide[i].from];
    bool stalled = other->held || other->readable;
    if (!stalled && relay->now_ms - other->active_ms >= (uint64_t)relay->tuning.wide_idle_ms) found = i;
  }
  return found;
}

static void widen(Relay *relay, Link *link, int from) {
  int i = find_wide_place(relay);
  if (i < 0) return;
  if (relay->wide[i].link) set_width(relay, relay->wide[i].link, relay->wide[i].from, NARROW);
  relay->wide[i].link = link;
  relay->wide[i].from = from;
  set_width(relay, link, from, WIDE);
}

// Left alone, the kernel grows a socket's buffers to megabytes, which a stalled reader then fills.
void width_adjust(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from];
  source->active_ms = relay->now_ms;
  if (source->width == INITIAL && source->written >= (uint64_t)relay->tuning.copy_bytes)
    set_width(relay, link, from, NARROW);
  if (source->streak < (uint32_t)relay->tuning.wide_after_bytes) return;
  source->streak = 0;
  widen(relay, link, from);
}

void width_release(Relay *relay, Link *link, int from) {
  if (link->side[from].width == WIDE)
    for (int i = 0; i < relay->tuning.wide_flows; i++)
      if (relay->wide[i].link == link && relay->wide[i].from == from) relay->wide[i].link = NULL;
  link->side[from].width = INITIAL;
}
