// Measures what flows hold in the kernel, and how their readers are doing.
#include "relay.h"

#include <netinet/tcp.h>

void flow_measure(const Relay *relay, Link *link, int from, Sample *sample) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  struct tcp_info info = {0};
  int queued = source->written > source->settled ? socket_queued(sink->fd) : 0;
  // The kernel counts a FIN as a byte of the queue.
  if (queued && source->finished) queued--;
  if (queued) info = socket_info(sink->fd);
  bool unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
  int sending = queued ? socket_memory(sink->fd).sending : 0;
  int received = socket_memory(source->fd).received;
  uint64_t quiet_ms = relay->now_ms - source->wrote_ms;
  // These times come from the kernel, so they survive a takeover. A retransmission resets last_data_sent though the
  // reader took nothing, so then the last ACK is used.
  uint64_t waited_ms = unanswered ? info.tcpi_last_ack_recv : info.tcpi_last_data_sent;
  if (received && link->phase != RELAYING) waited_ms = quiet_ms;
  *sample = (Sample){
      .id = link->id,
      .from = from,
      .bytes = (double)received + source->held + sending,
      .delivered = (double)source->written - queued,
      .pending = (double)queued + source->held,
      .unanswered = unanswered,
      .waited_ms = waited_ms,
      .quiet_ms = quiet_ms,
  };
}

// Asks the kernel only about flows that wait, or have written since they were last found empty.
static bool flow_report(const Relay *relay, Link *link, int from, Sample *sample) {
  Side *source = &link->side[from];
  if (!source->readable && !source->held && source->written == source->settled) return false;
  flow_measure(relay, link, from, sample);
  if (sample->pending == 0) source->settled = source->written;
  return sample->bytes > 0;
}

size_t flows_measure(Relay *relay, Sample *samples, size_t most) {
  size_t count = 0;
  for (uint32_t id = 0; id < relay->capacity; id++) {
    Link *link = relay->links[id];
    if (!link || link->side[CLIENT].frozen) continue;
    for (int from = CLIENT; from <= BACKEND && count < most; from++)
      count += flow_report(relay, link, from, &samples[count]);
  }
  return count;
}
