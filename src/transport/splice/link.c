// A link's life: its two sockets, its first flight, and the events that report on them.
#include "relay.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

// Takes the descriptor, even when it fails.
int link_adopt(Relay *relay, int fd, const Address *peer) {
  Link *link = relay_add_link(relay);
  if (!link) {
    socket_reset(fd);
    return -ENOMEM;
  }
  link->side[CLIENT].fd = fd;
  link->peer = *peer;
  int error = relay_watch(relay, EPOLL_CTL_ADD, link, CLIENT);
  if (!error) return (int)link->id;
  link_close(relay, link, RESET);
  return error;
}

static void forget_flight(Link *link) {
  free(link->flight);
  link->flight = NULL;
  link->flight_size = 0;
  link->flight_lost = true;
}

static void drop_backend(Relay *relay, Link *link) {
  Side *client = &link->side[CLIENT], *backend = &link->side[BACKEND];
  if (backend->fd < 0) return;
  relay_withdraw_dial(relay, link->id);
  held_release(relay, client);
  held_release(relay, backend);
  grant_release(relay, client);
  grant_release(relay, backend);
  relay_unwatch(relay, backend->fd); // the next backend socket will have the same epoll tag
  socket_reset(backend->fd);
  *backend = NO_SOCKET;
  backend->wrote_ms = relay->now_ms;
  client->finished = false;
  client->written = client->settled = 0;
  client->grant = (Grant){0};
}

// `source` may be NULL.
int link_dial(Relay *relay, Link *link, const Address *target, const Address *source, double *meter) {
  if (link->phase == OVER) return 0; // an EV_BROKE for the client is already queued
  drop_backend(relay, link);
  link->phase = link->flight_lost ? OVER : WAITING;
  if (link->flight_lost) return -EALREADY;
  link->meter = meter;

  int fd = socket(target->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return -errno;
  link->side[BACKEND].fd = fd;
  socket_prepare(relay, fd);
  grant_prepare_dial(relay, &link->side[BACKEND]);
  if (!held_keep(&link->side[CLIENT], link->flight, link->flight_size)) return -ENOMEM;
  socket_hold_ack(fd);
  int error = source ? socket_bind_foreign(fd, source) : 0;
  if (error) return error;
  if (connect(fd, &target->any, address_size(target)) && errno != EINPROGRESS) return -errno;
  error = relay_watch(relay, EPOLL_CTL_ADD, link, BACKEND);
  if (!error) link->phase = DIALLING;
  return error;
}

void link_commit(Relay *relay, Link *link) {
  forget_flight(link);
  link->committed = true;
  if (link->phase != WAITING || link->side[BACKEND].fd < 0) return;
  link->phase = RELAYING;
  relay_watch(relay, EPOLL_CTL_MOD, link, BACKEND);
}

void link_close(Relay *relay, Link *link, int how) {
  for (int i = CLIENT; i <= BACKEND; i++) {
    held_release(relay, &link->side[i]);
    grant_release(relay, &link->side[i]);
    int fd = link->side[i].fd;
    if (fd < 0) continue;
    if (how == FORGET || (how == KEEP_FINISHED && link->side[!i].finished)) close(fd);
    else socket_reset(fd);
  }
  free(link->flight);
  relay_remove_link(relay, link);
}

// Stops the link, and leaves whatever it holds behind a descriptor that another process can read.
int link_freeze(Relay *relay, Link *link) {
  turn_cancel(relay, link);
  for (int i = CLIENT; i <= BACKEND; i++) {
    link->side[i].frozen = true;
    relay_unwatch(relay, link->side[i].fd);
  }
  for (int i = CLIENT; i <= BACKEND; i++) {
    int error = held_to_file(&link->side[i]);
    if (error) return error;
  }
  return 0;
}

// epoll reports a socket's present state when it is added, so nothing that happened during the freeze is missed.
int link_thaw(Relay *relay, Link *link) {
  if (!link->side[CLIENT].frozen) return 0;
  int error = 0;
  for (int i = CLIENT; i <= BACKEND && !error; i++) {
    Side *side = &link->side[i];
    side->frozen = side->muted = false;
    side->backlogged = side->held > 0;
    if (side->held_fd >= 0 && !held_spill(relay, side)) error = -ENOMEM;
    else if (side->fd >= 0) error = relay_watch(relay, EPOLL_CTL_ADD, link, i);
  }
  if (!error) return 0;
  link->phase = OVER;
  forget_flight(link);
  return error;
}

// Called for every copied read, to keep the client's first flight and to report the backend's first byte. Nothing is
// spliced until then.
void link_heard(Relay *relay, Link *link, int from, const char *bytes, size_t size) {
  if (from == BACKEND && !link->answered) {
    link->answered = link->committed = true;
    forget_flight(link);
    relay_emit(relay, EV_ANSWERED, link->id, 0);
  }
  if (link->flight_lost) return;

  size_t total = link->flight_size + size;
  char *flight = total <= (size_t)relay->tuning.flight_bytes ? realloc(link->flight, total) : NULL;
  if (!flight) {
    forget_flight(link);
    return;
  }
  memcpy(flight + link->flight_size, bytes, size);
  link->flight = flight;
  link->flight_size = total;
}

static void note_readiness(Side *side, uint32_t events) {
  if (events & (EPOLLIN | EPOLLERR | EPOLLHUP)) side->readable = true;
  if (events & EPOLLOUT) side->writable = true;
  if (events & EPOLLRDHUP) side->hung_up = true;
  if (events & EPOLLPRI) side->urgent = true;
  if (!(events & EPOLLERR) || side->error) return;
  socklen_t size = sizeof side->error;
  getsockopt(side->fd, SOL_SOCKET, SO_ERROR, &side->error, &size);
  if (!side->error) side->error = ECONNRESET;
  // EPIPE means a reset after the peer's FIN, as when it closed and then timed out waiting for a paused reader. All
  // its bytes have arrived, so they are still passed on. A write to it will fail.
  else if (side->error == EPIPE && side->written > 0 && !side->finished) side->error = 0;
}

static void pass_on_end(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  if (!source->at_end || source->held || source->finished) return;
  // The FIN would queue behind unsent bytes anyway. Until they have gone the link must live, or a
  // stalled reader would hold them in a closed socket that nothing measures.
  bool may_hold_much = source->written - source->settled >= (uint64_t)relay->tuning.copy_bytes;
  if (may_hold_much && !socket_has_sent_all(sink->fd)) return;
  source->finished = true;
  // After the other side's end, the close that follows sends this FIN.
  if (sink->finished) link->phase = OVER;
  else shutdown(sink->fd, SHUT_WR);
  relay_emit(relay, EV_FINISHED, link->id, from);
}

static void report(Relay *relay, Link *link) {
  Side *client = &link->side[CLIENT], *backend = &link->side[BACKEND];
  if (client->error || (backend->error && link->committed)) {
    link->phase = OVER;
    relay_emit(relay, EV_BROKE, link->id, client->error ? CLIENT : BACKEND);
    return;
  }
  if (link->phase == WAITING) return;
  if (!link->committed && (backend->error || backend->at_end)) {
    link->phase = WAITING;
    relay_emit(relay, EV_LOST, link->id, backend->error);
    return;
  }
  if (link->phase != RELAYING) return;
  pass_on_end(relay, link, CLIENT);
  pass_on_end(relay, link, BACKEND);
}

// A side that was reset may have unread bytes. The link is about to close, so they are passed on out of turn.
static void read_after_reset(Relay *relay, Link *link) {
  for (int from = CLIENT; from <= BACKEND; from++)
    if (link->side[from].error) flow_pump(relay, link, from, true);
}

size_t link_take_turn(Relay *relay, Link *link) {
  if (link->phase != RELAYING) return 0;
  size_t moved = flow_pump(relay, link, CLIENT, true) + flow_pump(relay, link, BACKEND, true);
  read_after_reset(relay, link);
  report(relay, link);
  return moved;
}

void link_ready(Relay *relay, Link *link, int side, uint32_t events) {
  if (link->phase == OVER) return;
  Side *backend = &link->side[BACKEND];
  note_readiness(&link->side[side], events);
  // A link without a meter hasn't been dialled yet, so the caller may be waiting to peek at a PROXY header.
  if (!link->meter) relay_emit(relay, EV_CLIENT_SENT, link->id, (events & (EPOLLRDHUP | EPOLLERR)) != 0);

  // A backend may accept, send and reset before epoll is read. That still counts as a successful dial.
  bool was_reset = backend->error == ECONNRESET || backend->error == EPIPE;
  bool connected = link->phase == DIALLING && side == BACKEND && (!backend->error || was_reset);
  if (connected) {
    link->phase = RELAYING;
    relay_emit(relay, EV_CONNECTED, link->id, 0);
  }
  if (link->phase == RELAYING) {
    flow_pump(relay, link, side, false);
    flow_pump(relay, link, !side, false);
    read_after_reset(relay, link);
  }
  if (connected && link->side[CLIENT].written == 0) socket_send_ack(backend->fd);
  report(relay, link);
}
