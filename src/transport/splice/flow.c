// Moves one direction's bytes: small reads through the shared buffer, large ones through a pipe.
#include "relay.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>

// SPLICE_F_MORE is left out because the kernel would then hold back a partial segment, waiting for more.
#define SPLICE_FLAGS (SPLICE_F_MOVE | SPLICE_F_NONBLOCK)

static void count_read(Link *link, int from, size_t size) {
  link->last_speaker = from;
  if (from == CLIENT) return;
  link->meter[METER_RECEIVED] += size;
  if (link->side[from].backlogged || size == 0) return;
  link->meter[METER_FRESH] += size;
  link->meter[METER_UNANSWERED] = 0;
}

// Accounts for the result of a write, and returns how many bytes went.
static size_t count_write(Relay *relay, Link *link, int from, ssize_t result) {
  Side *sink = &link->side[!from];
  if (result > 0) {
    link->side[from].written += result;
    link->side[from].wrote_ms = relay->now_ms;
    if (from == BACKEND) return result;
    link->meter[METER_SENT] += result;
    link->meter[METER_UNANSWERED] += result;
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

// Whether a splice failed for being a splice, as under a sandbox. If so, this flow copies from now on.
static bool splice_refused(Relay *relay, Side *source) {
  if (errno != ENOSYS && errno != EPERM && errno != EINVAL) return false;
  source->copies = true;
  relay_emit(relay, EV_COPYING, 0, errno);
  return true;
}

static void flush(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  while (source->held && sink->writable) {
    ssize_t result = source->rest
                         ? send(sink->fd, source->rest + source->rest_at, source->held, MSG_NOSIGNAL)
                         : splice(source->pipe->out, NULL, sink->fd, NULL, source->held, SPLICE_FLAGS);
    if (result < 0 && !source->rest && splice_refused(relay, source) && held_spill(relay, source)) continue;
    size_t size = count_write(relay, link, from, result);
    if (!source->rest) link->meter[METER_SPLICED] += size;
    if (!source->rest && !sink->writable) socket_uncork(sink->fd);
    source->rest_at += size;
    source->held -= size;
  }
  if (!source->held) held_release(relay, source);
}

// The kernel appends to an unsent segment, up to 64 KiB, before it checks TCP_NOTSENT_LOWAT. MSG_EOR ends the
// segment, which keeps a flow with a small grant within that limit.
static int send_flags(const Relay *relay, const Side *source) {
  return MSG_NOSIGNAL | (grant_is_small(relay, source) ? MSG_EOR : 0);
}

static size_t copy_once(Relay *relay, Link *link, int from, int most) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  ssize_t size = recv(source->fd, relay->buffer, most, 0);
  if (size <= 0) {
    if (size < 0 && errno == EINTR) return 0;
    source->readable = false;
    if (size == 0) source->at_end = true;
    else if (errno != EAGAIN) source->error = errno;
    return 0;
  }
  count_read(link, from, size);
  link_heard(relay, link, from, relay->buffer, size);

  // A short read means that the socket is empty, which saves a recv that would give EAGAIN. The exception is urgent
  // data, which also cuts a read short, and which epoll doesn't report for a muted side.
  source->bulk = size == most;
  if (!source->bulk && !source->urgent) {
    source->readable = false;
    source->at_end = source->hung_up && !source->muted;
  }
  // The FIN follows at once, and can share the last segment.
  int flags = send_flags(relay, source) | (source->at_end && !source->error ? MSG_MORE : 0);
  size_t sent = count_write(relay, link, from, send(sink->fd, relay->buffer, size, flags));
  if (!held_keep(source, relay->buffer + sent, size - sent)) source->error = ENOMEM;
  return size;
}

// Takes from the socket only what the other side has accepted, so that nothing is left to hold.
static size_t copy_bulk(Relay *relay, Link *link, int from, int most) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  ssize_t size = recv(source->fd, relay->buffer, MIN(most, relay->tuning.bulk_copy_bytes), MSG_PEEK);
  if (size < 0 && errno == EAGAIN) source->readable = false;
  else if (size < 0 && errno != EINTR) source->error = errno;
  if (size >= 0) source->bulk = size >= MIN(most, relay->tuning.copy_bytes) / 2;
  if (size <= 0) return 0;
  int flags = send_flags(relay, source);
  size_t sent = count_write(relay, link, from, send(sink->fd, relay->buffer, size, flags));
  if (sent) grant_shrink(relay, source, sent);
  if (sent && recv(source->fd, relay->buffer, sent, MSG_TRUNC) != (ssize_t)sent) source->error = EIO;
  count_read(link, from, sent);
  return sent;
}

// The pipe is empty here, so EAGAIN can only mean an empty socket.
static size_t splice_once(Relay *relay, Link *link, int from, int most) {
  Side *source = &link->side[from];
  ssize_t size = splice(source->fd, NULL, source->pipe->in, NULL, most, SPLICE_FLAGS);
  if (size > 0) {
    count_read(link, from, size);
    source->held = size;
    source->bulk = size >= relay->tuning.copy_bytes / 2;
    return size;
  }

  if (size == 0) source->bulk = false; // the end or an urgent mark; recv tells which
  else if (errno == EAGAIN) source->readable = false;
  else if (errno != EINTR && !splice_refused(relay, source)) source->error = errno;
  return 0;
}

// A flow with a small grant isn't spliced, since it has no room for what a pipe would be left holding.
static size_t move_once(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from];
  int most = grant_step(relay, source);
  bool bulk = source->bulk && !source->urgent && link->flight_lost;
  if (bulk && (source->copies || grant_is_small(relay, source) || !pipe_borrow(relay, source)))
    return copy_bulk(relay, link, from, most);
  if (!bulk) most = MIN(most, relay->tuning.copy_bytes);
  grant_shrink(relay, source, most);
  return bulk ? splice_once(relay, link, from, most) : copy_once(relay, link, from, most);
}

// Reads only while everything read so far has been written, which is the backpressure. Large reads wait
// until the flow `has_turn`. Returns how much it read.
size_t flow_pump(Relay *relay, Link *link, int from, bool has_turn) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  size_t moved = 0;
  if (source->held) flush(relay, link, from);

  while (source->readable && !source->at_end && !source->held && sink->writable && !sink->error) {
    if (moved >= (size_t)relay->tuning.turn_bytes || (source->bulk && !has_turn)) {
      turn_request(relay, link);
      return moved;
    }
    moved += move_once(relay, link, from);
    flush(relay, link, from);
    if (grant_is_stale(relay, source)) grant_update(relay, link, from);
  }
  source->backlogged = source->readable || source->held;
  // Its last read may have grown a buffer, which now fills with no further read to notice it.
  if (source->backlogged && (!source->grant.bytes || source->written > source->grant.written))
    grant_update(relay, link, from);

  bool blocked = source->bulk && source->readable && !source->at_end;
  if (blocked != source->muted) {
    source->muted = blocked;
    relay_watch(relay, EPOLL_CTL_MOD, link, from);
  }
  return moved;
}
