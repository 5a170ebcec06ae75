// What a connection holds in the kernel: socket options, pipes and socket buffers.
#include "relay.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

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
  // The kernel doubles SO_RCVBUF and stops tuning it, after which only the clamp lets the window grow.
  socket_set(source->fd, SOL_SOCKET, SO_RCVBUF, receive / 2);
  socket_set(source->fd, IPPROTO_TCP, TCP_WINDOW_CLAMP, receive);
  socket_set(link->side[!from].fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, unsent);
  source->width = width;
}

// A place is taken from a flow that has gone quiet, but not from a stalled one: its buffers are full.
static bool take_wide_place(Relay *relay, Link *link, int from) {
  for (int i = 0; i < relay->tuning.wide_flows; i++) {
    Link *holder = relay->wide[i].link;
    if (holder) {
      const Side *other = &holder->side[relay->wide[i].from];
      bool stalled = other->held || other->readable;
      if (stalled || relay->now_ms - other->active_ms < (uint64_t)relay->tuning.wide_idle_ms) continue;
      set_width(relay, holder, relay->wide[i].from, NARROW);
    }
    relay->wide[i].link = link;
    relay->wide[i].from = from;
    return true;
  }
  return false;
}

// Left alone, the kernel grows a socket's buffers to megabytes, which a stalled reader then fills.
void width_adjust(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from];
  source->active_ms = relay->now_ms;
  if (source->width == UNBOUNDED && source->written >= (uint64_t)relay->tuning.copy_bytes)
    set_width(relay, link, from, NARROW);
  if (source->streak < (uint32_t)relay->tuning.wide_after_bytes) return;
  source->streak = 0;
  if (take_wide_place(relay, link, from)) set_width(relay, link, from, WIDE);
}

void width_release(Relay *relay, Link *link, int from) {
  if (link->side[from].width == WIDE)
    for (int i = 0; i < relay->tuning.wide_flows; i++)
      if (relay->wide[i].link == link && relay->wide[i].from == from) relay->wide[i].link = NULL;
  link->side[from].width = UNBOUNDED;
}
