// Measures what flows hold in the kernel, and keeps their socket buffers within the caller's limit.
#include "relay.h"

#include <linux/sock_diag.h>
#include <netinet/tcp.h>

typedef struct {
  uint32_t of[SK_MEMINFO_VARS];
} Memory;

static Memory memory_of(int fd) {
  Memory memory = {0};
  getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory.of, &(socklen_t){sizeof memory.of});
  return memory;
}

// Caps a buffer that has outgrown the limit, and gives it back to the kernel once the limit allows.
static int fit(int fd, int size, int limit, bool limit_moved, int *own_size, void cap(int, int, bool)) {
  if (*own_size ? !limit_moved : size <= limit) return size;
  if (!*own_size) *own_size = size;
  size = MIN(*own_size, limit);
  if (size == *own_size) *own_size = 0;
  cap(fd, size, *own_size);
  return size;
}

void flow_fit(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  Memory in = memory_of(source->fd), out = memory_of(sink->fd);
  int limit = relay->limit_bytes;
  bool moved = source->fitted_limit != limit;
  fit(sink->fd, out.of[SK_MEMINFO_SNDBUF], limit, moved, &sink->own_send_size, socket_cap_send);
  uint32_t size =
      fit(source->fd, in.of[SK_MEMINFO_RCVBUF], limit, moved, &source->own_receive_size, socket_cap_receive) +
      out.of[SK_MEMINFO_WMEM_QUEUED] + source->held;
  source->fitted_limit = limit;
  source->fitted = source->written;
  if (size <= source->counted) return;
  relay->alarm_bytes -= size - source->counted;
  source->counted = size;
}

// A flow that is quiet, or has a lower limit, is fitted when it next moves.
void flows_limit(Relay *relay, int bytes) {
  relay->limit_bytes = bytes;
  for (uint32_t id = 0; id < relay->capacity; id++) {
    Link *link = relay->links[id];
    if (!link || link->side[CLIENT].frozen) continue;
    for (int from = CLIENT; from <= BACKEND; from++)
      if (link->side[from].counted && link->side[from].fitted_limit > bytes) flow_fit(relay, link, from);
  }
}

void flow_measure(const Relay *relay, Link *link, int from, Sample *sample) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  struct tcp_info info = {0};
  int queued = source->written > source->settled ? socket_queued(sink->fd) : 0;
  Memory in = memory_of(source->fd), out = queued ? memory_of(sink->fd) : (Memory){0};
  if (queued) getsockopt(sink->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
  double sending = (double)out.of[SK_MEMINFO_WMEM_QUEUED] + source->held;
  *sample = (Sample){
      .id = link->id,
      .from = from,
      .bytes = sending + in.of[SK_MEMINFO_RMEM_ALLOC],
      .sending = sending,
      .receive_buffer = in.of[SK_MEMINFO_RCVBUF],
      .delivered = (double)source->written - queued,
      .pending = (double)queued + source->held,
      .blocked = queued ? info.tcpi_unacked == 0 || info.tcpi_backoff > 0 : link->phase != RELAYING,
      .unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1,
      .idle_ms = relay->now_ms - source->wrote_ms,
  };
}

// Asks the kernel only about flows that wait, or have written `least_bytes` since they were last empty.
static bool flow_report(Relay *relay, Link *link, int from, uint64_t least_bytes, Sample *sample) {
  Side *source = &link->side[from];
  uint64_t written = source->written - source->settled;
  bool waits = source->held || (source->readable && !source->at_end);
  if (!waits && written < least_bytes) return false;
  flow_measure(relay, link, from, sample);
  if (sample->pending == 0) source->settled = source->written;
  if (sample->pending == 0 && !waits && written < (uint64_t)relay->tuning.fit_bytes) return false;
  source->counted = sample->receive_buffer + sample->sending;
  // The kernel also grows a buffer that nobody reads, to honour a window that it has offered.
  if (sample->receive_buffer > relay->limit_bytes && !source->own_receive_size) flow_fit(relay, link, from);
  return true;
}

size_t flows_measure(Relay *relay, uint64_t least_bytes, Sample *samples, size_t most) {
  size_t count = 0;
  for (uint32_t id = 0; id < relay->capacity; id++) {
    Link *link = relay->links[id];
    if (!link || link->side[CLIENT].frozen) continue;
    for (int from = CLIENT; from <= BACKEND && count < most; from++) {
      Side *source = &link->side[from];
      if (flow_report(relay, link, from, least_bytes, &samples[count])) count++;
      // Its buffers are news again once it has been quiet.
      else if (relay->now_ms - source->wrote_ms >= (uint64_t)relay->tuning.quiet_ms) source->counted = 0;
    }
  }
  return count;
}
