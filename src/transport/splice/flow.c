// Moves one direction's bytes: small reads through the shared buffer, large ones through a pipe.
#include "relay.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

// SPLICE_F_MORE is left out because it corks.
#define SPLICE_FLAGS (SPLICE_F_MOVE | SPLICE_F_NONBLOCK)

bool flow_hold(Side *source, const char *bytes, size_t size) {
  if (size == 0) return true;
  source->rest = malloc(size);
  if (!source->rest) return false;
  memcpy(source->rest, bytes, size);
  source->rest_at = 0;
  source->held = size;
  return true;
}

static void release(Relay *relay, Side *source) {
  if (source->pipe.out >= 0) pipe_return(relay, &source->pipe, source->held == 0);
  free(source->rest);
  source->rest = NULL;
  source->held = 0;
}

void flow_discard(Relay *relay, Link *link, int from) {
  release(relay, &link->side[from]);
  width_release(relay, link, from);
}

static void count_read(Link *link, int from, size_t size) {
  if (from == BACKEND) link->meter[METER_RECEIVED] += size;
}

// Accounts for the result of a write, and returns how many bytes went.
static size_t count_write(Link *link, int from, ssize_t result) {
  Side *sink = &link->side[!from];
  if (result > 0) {
    link->side[from].written += result;
    if (from == CLIENT) link->meter[METER_SENT] += result;
    return result;
  }
  if (result < 0 && errno == EINTR) return 0;
  sink->writable = false;
  if (result < 0 && errno != EAGAIN) {
    sink->error = errno;
    sink->readable = true;
  }
  return 0;
}

static void flush(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  while (source->held && sink->writable) {
    ssize_t result = source->rest
                         ? send(sink->fd, source->rest + source->rest_at, source->held, MSG_NOSIGNAL)
                         : splice(source->pipe.out, NULL, sink->fd, NULL, source->held, SPLICE_FLAGS);
    size_t size = count_write(link, from, result);
    if (!source->rest) link->meter[METER_SPLICED] += size;
    if (!source->rest && !sink->writable) socket_uncork(sink->fd);
    source->rest_at += size;
    source->held -= size;
  }
  if (!source->held) release(relay, source);
}

static size_t copy_once(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  ssize_t size = recv(source->fd, relay->buffer, relay->tuning.copy_bytes, 0);
  if (size <= 0) {
    if (size < 0 && errno == EINTR) return 0;
    source->readable = false;
    if (size == 0) source->at_end = true;
    else if (errno != EAGAIN) source->error = errno;
    return 0;
  }
  count_read(link, from, size);
  link_heard(relay, link, from, relay->buffer, size);

  // A short read has emptied the socket, which saves the call that would say so. An urgent mark also cuts
  // a read short, and a muted side isn't told of one.
  source->bulk = size == relay->tuning.copy_bytes;
  if (!source->bulk && !source->urgent) {
    source->readable = false;
    source->at_end = source->hung_up && !source->muted;
  }
  // The FIN follows at once, and can share the last segment.
  int flags = MSG_NOSIGNAL | (source->at_end && !source->error ? MSG_MORE : 0);
  size_t sent = count_write(link, from, send(sink->fd, relay->buffer, size, flags));
  if (!flow_hold(source, relay->buffer + sent, size - sent)) source->error = ENOMEM;
  return size;
}

// The pipe is empty here, so EAGAIN can only mean an empty socket.
static size_t splice_once(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from];
  size_t most = source->width == WIDE ? relay->tuning.pipe_bytes : relay->tuning.narrow_receive_bytes;
  ssize_t size = splice(source->fd, NULL, source->pipe.in, NULL, most, SPLICE_FLAGS);
  if (size > 0) {
    count_read(link, from, size);
    source->held = size;
    source->bulk = size >= relay->tuning.copy_bytes / 2;
    if (source->width != WIDE) source->streak += size;
    return size;
  }

  if (size == 0) source->bulk = false; // the end or an urgent mark; recv tells which
  else if (errno == EAGAIN) source->readable = false;
  else if (errno == ENOSYS || errno == EPERM || errno == EINVAL) relay->tuning.pipes = 0;
  else if (errno != EINTR) source->error = errno;
  return 0;
}

static void rewatch(Relay *relay, Link *link, int from, bool muted) {
  link->side[from].muted = muted;
  relay_watch(relay, EPOLL_CTL_MOD, link, from);
}

// Reads only while everything read so far has been written, which is the backpressure.
void flow_pump(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  size_t moved = 0;
  if (source->held) flush(relay, link, from);

  while (source->readable && !source->at_end && !source->held && sink->writable && !sink->error) {
    if (moved >= (size_t)relay->tuning.turn_bytes) {
      rewatch(relay, link, from, false);
      return;
    }
    bool may_splice = source->bulk && !source->urgent && link->flight_lost;
    if (may_splice && pipe_borrow(relay, &source->pipe)) moved += splice_once(relay, link, from);
    else if (may_splice && !socket_has_room(sink->fd)) sink->writable = false;
    else moved += copy_once(relay, link, from);
    flush(relay, link, from);
    width_adjust(relay, link, from);
    relay_note_traffic(relay, link, moved);
  }
  bool blocked = source->bulk && source->readable && !source->at_end;
  if (blocked != source->muted) rewatch(relay, link, from, blocked);
}
