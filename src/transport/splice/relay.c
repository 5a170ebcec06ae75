// The epoll set, the table of links and the queue of events.
#include "relay.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

// A report's tag holds a link's serial above its id and side, or a zero above another descriptor and
// whether that is a channel.
// The serial exposes stale reports: a closed socket stays in the set while a forked child has it.
#define TAG(serial, low) ((uint64_t)(serial) << 32 | (uint32_t)(low))
#define WAKE_TAG TAG(0, UINT32_MAX)
#define TIMER_TAG TAG(0, UINT32_MAX - 1)

static bool watch_own(Relay *relay, int fd, uint64_t tag) {
  struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u64 = tag};
  return fd >= 0 && !epoll_ctl(relay->epoll, EPOLL_CTL_ADD, fd, &event);
}

int relay_open(Relay *relay) {
  relay->epoll = epoll_create1(EPOLL_CLOEXEC);
  if (relay->epoll < 0) return -errno;
  relay->reserve_fd = eventfd(0, EFD_CLOEXEC);
  relay->buffer = malloc(relay->tuning.bulk_copy_bytes);
  relay->can_unlock = sockets_can_unlock();
  relay->pool = relay->alarm_at = INT64_MAX / 2;
  for (int i = 0; i < MAX_PIPES; i++) relay->pipes[i] = (Pipe){.out = -1, .in = -1};
  relay->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  relay->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  if (relay->buffer && watch_own(relay, relay->wake_fd, WAKE_TAG) &&
      watch_own(relay, relay->timer_fd, TIMER_TAG))
    return 0;
  int error = relay->buffer ? -errno : -ENOMEM;
  relay_close(relay);
  return error;
}

void relay_close(Relay *relay) {
  for (uint32_t id = 0; id < relay->capacity; id++) {
    Link *link = relay->links[id];
    if (link) link_close(relay, link, link->side[CLIENT].frozen ? FORGET : RESET);
  }
  while (relay->owned_count > 0) relay_disown(relay, relay->owned[0]);
  pipes_close(relay);
  if (relay->reserve_fd >= 0) close(relay->reserve_fd);
  if (relay->wake_fd >= 0) close(relay->wake_fd);
  if (relay->timer_fd >= 0) close(relay->timer_fd);
  close(relay->epoll);
  free(relay->buffer);
  free(relay->links);
  free(relay->free_ids);
  free(relay->owned);
}

// EPOLL_CTL_MOD makes a socket that is still ready report again, behind the others.
int relay_watch(Relay *relay, int operation, const Link *link, int side) {
  if (link->side[CLIENT].frozen) return 0;
  struct epoll_event event = {
      .events = EPOLLOUT | EPOLLRDHUP | EPOLLET | (link->side[side].muted ? 0 : EPOLLIN | EPOLLPRI),
      .data.u64 = TAG(link->serial, link->id << 1 | side),
  };
  return epoll_ctl(relay->epoll, operation, link->side[side].fd, &event) ? -errno : 0;
}

int relay_watch_listener(Relay *relay, int fd) {
  if (relay->reserve_fd < 0) relay->reserve_fd = eventfd(0, EFD_CLOEXEC);
  struct epoll_event event = {.events = EPOLLIN, .data.u64 = TAG(0, fd << 1)};
  return epoll_ctl(relay->epoll, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

int relay_watch_channel(Relay *relay, int fd) {
  struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.u64 = TAG(0, fd << 1 | 1)};
  return epoll_ctl(relay->epoll, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

// close alone doesn't remove a socket from epoll while another process has a copy of it.
void relay_unwatch(Relay *relay, int fd) {
  epoll_ctl(relay->epoll, EPOLL_CTL_DEL, fd, NULL);
}

// The descriptor will be closed with the relay, as when a worker thread ends. Takes it even on failure.
int relay_own(Relay *relay, int fd) {
  int *owned = realloc(relay->owned, (relay->owned_count + 1) * sizeof *owned);
  if (!owned) {
    close(fd);
    return -ENOMEM;
  }
  relay->owned = owned;
  return owned[relay->owned_count++] = fd;
}

void relay_disown(Relay *relay, int fd) {
  for (int i = 0; i < relay->owned_count; i++) {
    if (relay->owned[i] != fd) continue;
    relay->owned[i] = relay->owned[--relay->owned_count];
    relay_unwatch(relay, fd);
    close(fd);
    return;
  }
}

void relay_tick(Relay *relay) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  relay->now_ns = (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
  relay->now_ms = relay->now_ns / 1000000;
}

// It ends a wait in relay_poll. One timer for many waits is cheaper than a timeout on each.
bool relay_start_timer(Relay *relay, int ms) {
  struct itimerspec once = {.it_value.tv_nsec = ms * 1000000L};
  return relay->timer_runs = ms > 0 && !timerfd_settime(relay->timer_fd, 0, &once, NULL);
}

// Handles one batch of reports and a few turns. No report or turn emits more than ACCEPT_BURST events,
// so the queue holds them all.
void relay_poll(Relay *relay, int timeout_ms) {
  struct epoll_event reports[BATCH];
  int count = epoll_wait(relay->epoll, reports, BATCH, timeout_ms);
  relay_tick(relay);
  relay->event_count = 0;
  relay->batches++;
  if (count < 0) relay->timer_runs = false;

  for (int i = 0; i < count; i++) {
    uint32_t serial = reports[i].data.u64 >> 32, low = (uint32_t)reports[i].data.u64;
    if (reports[i].data.u64 == TIMER_TAG) relay->timer_runs = false;
    if (reports[i].data.u64 == TIMER_TAG || reports[i].data.u64 == WAKE_TAG) continue;
    if (serial == 0) {
      if (low & 1) relay_emit(relay, EV_READY, low >> 1, 0);
      else listener_ready(relay, (int)(low >> 1), count == BATCH);
      continue;
    }
    Link *link = relay_find_link(relay, low >> 1);
    if (link && link->serial == serial) link_ready(relay, link, low & 1, reports[i].events);
  }
  turns_take(relay);
  if (grants_demand(relay) > relay->alarm_at) {
    relay->alarm_at = INT64_MAX;
    relay_emit(relay, EV_ALARM, 0, 0);
  }
}

void relay_emit(Relay *relay, int type, uint32_t id, int detail) {
  int32_t *event = relay->events + relay->event_count++ * EVENT_INTS;
  event[0] = type;
  event[1] = (int32_t)id;
  event[2] = detail;
}

// Cancels a link's queued events about its previous dial, since the caller may dial again in the middle of a batch.
void relay_withdraw_dial(Relay *relay, uint32_t id) {
  for (int i = 0; i < relay->event_count; i++) {
    int32_t *event = relay->events + i * EVENT_INTS;
    if (event[0] >= EV_CONNECTED && event[0] <= EV_FINISHED && event[1] == (int32_t)id)
      event[0] = EV_WITHDRAWN;
  }
}

static bool grow(Relay *relay) {
  uint32_t capacity = relay->capacity ? relay->capacity * 2 : 64;
  Link **links = realloc(relay->links, capacity * sizeof *links);
  if (!links) return false;
  relay->links = links;
  uint32_t *free_ids = realloc(relay->free_ids, capacity * sizeof *free_ids);
  if (!free_ids) return false;
  relay->free_ids = free_ids;

  for (uint32_t id = capacity; id-- > relay->capacity;) {
    links[id] = NULL;
    free_ids[relay->free_count++] = id;
  }
  relay->capacity = capacity;
  return true;
}

Link *relay_add_link(Relay *relay) {
  if (relay->free_count == 0 && !grow(relay)) return NULL;
  Link *link = calloc(1, sizeof *link);
  if (!link) return NULL;
  link->id = relay->free_ids[--relay->free_count];
  if (++relay->serial == 0) relay->serial = 1;
  link->serial = relay->serial;
  link->side[CLIENT] = link->side[BACKEND] = NO_SOCKET;
  link->side[CLIENT].wrote_ms = link->side[BACKEND].wrote_ms = relay->now_ms;
  link->last_speaker = -1;
  return relay->links[link->id] = link;
}

Link *relay_find_link(const Relay *relay, uint32_t id) {
  return id < relay->capacity ? relay->links[id] : NULL;
}

void relay_remove_link(Relay *relay, Link *link) {
  turn_cancel(relay, link);
  relay->links[link->id] = NULL;
  relay->free_ids[relay->free_count++] = link->id;
  free(link);
}
