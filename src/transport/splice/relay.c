// The epoll set, the table of links and the queue of events.
#include "relay.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

// A report's tag holds a link's serial above its id and side, or a zero above a listener's descriptor.
// The serial exposes stale reports: a closed socket stays in the set while a forked child has it.
#define TAG(serial, low) ((uint64_t)(serial) << 32 | (uint32_t)(low))

int relay_open(Relay *relay) {
  relay->epoll = epoll_create1(EPOLL_CLOEXEC);
  if (relay->epoll < 0) return -errno;
  relay->reserve_fd = eventfd(0, EFD_CLOEXEC);
  relay->buffer = malloc(relay->tuning.copy_bytes);
  if (relay->buffer) return 0;
  relay_close(relay);
  return -ENOMEM;
}

void relay_close(Relay *relay) {
  for (uint32_t id = 0; id < relay->capacity; id++)
    if (relay->links[id]) link_close(relay, relay->links[id], false);
  pipes_close(relay);
  if (relay->reserve_fd >= 0) close(relay->reserve_fd);
  close(relay->epoll);
  free(relay->buffer);
  free(relay->links);
  free(relay->free_ids);
}

// EPOLL_CTL_MOD makes a socket that is still ready report again, behind the others.
int relay_watch(Relay *relay, int operation, const Link *link, int side) {
  struct epoll_event event = {
      .events = EPOLLOUT | EPOLLRDHUP | EPOLLET | (link->side[side].muted ? 0 : EPOLLIN | EPOLLPRI),
      .data.u64 = TAG(link->serial, link->id << 1 | side),
  };
  return epoll_ctl(relay->epoll, operation, link->side[side].fd, &event) ? -errno : 0;
}

int relay_watch_listener(Relay *relay, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.u64 = TAG(0, fd)};
  return epoll_ctl(relay->epoll, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

// A wake-up costs more than a report. While many connections are busy at once, a short nap lets their
// reports gather. One busy connection never makes a crowd.
static int await_reports(Relay *relay, struct epoll_event *reports, int timeout_ms) {
  int count = 0;
  if (timeout_ms > 0 && relay->naps_left > 0) {
    count = epoll_wait(relay->epoll, reports, BATCH, 0);
    if (count == 0) {
      relay->naps_left--;
      nanosleep(&(struct timespec){.tv_nsec = relay->tuning.nap_us * 1000L}, NULL);
    }
  }
  if (count == 0) count = epoll_wait(relay->epoll, reports, BATCH, timeout_ms);
  if (count == 0) relay->naps_left = 0;
  if (count >= relay->tuning.crowd_reports) relay->naps_left = relay->tuning.crowd_naps;
  return count;
}

// A nap lets a download's bytes gather too, but small requests beside it would pay for that.
void relay_note_traffic(Relay *relay, const Link *link, size_t moved) {
  const Tuning *tuning = &relay->tuning;
  if (link->side[CLIENT].width != WIDE && link->side[BACKEND].width != WIDE)
    relay->narrow_active_ms = relay->now_ms;
  bool alone = relay->now_ms - relay->narrow_active_ms >= (uint64_t)tuning->bulk_alone_ms;
  if (alone && moved >= (size_t)tuning->bulk_bytes) relay->naps_left = tuning->crowd_naps;
}

// Handles one batch of reports and returns how many there were. None of them emits more than
// ACCEPT_BURST events, so the queue holds a batch.
int relay_poll(Relay *relay, int timeout_ms) {
  struct epoll_event reports[BATCH];
  int count = await_reports(relay, reports, timeout_ms);
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  relay->now_ms = (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
  relay->event_count = 0;
  relay->batches++;

  for (int i = 0; i < count; i++) {
    uint32_t serial = reports[i].data.u64 >> 32, low = (uint32_t)reports[i].data.u64;
    if (serial == 0) {
      listener_ready(relay, (int)low);
      continue;
    }
    Link *link = relay_find_link(relay, low >> 1);
    if (link && link->serial == serial) link_ready(relay, link, low & 1, reports[i].events);
  }
  return count;
}

void relay_emit(Relay *relay, int type, uint32_t id, int detail) {
  int32_t *event = relay->events + relay->event_count++ * EVENT_INTS;
  event[0] = type;
  event[1] = (int32_t)id;
  event[2] = detail;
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
  return relay->links[link->id] = link;
}

Link *relay_find_link(const Relay *relay, uint32_t id) {
  return id < relay->capacity ? relay->links[id] : NULL;
}

void relay_remove_link(Relay *relay, Link *link) {
  relay->links[link->id] = NULL;
  relay->free_ids[relay->free_count++] = link->id;
  free(link);
}
