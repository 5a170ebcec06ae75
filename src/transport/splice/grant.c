// Gives memory to flows before they fill it. A flow's grant covers its receive buffer, the bytes that it
// has read and not written, and its send queue. All grants come from one pool, which the caller sizes.
//
// While the pool has plenty left, the kernel sizes the buffers and they are only counted. That matters
// before Linux 5.14, where a buffer that has been set once can never pass net.core.rmem_max again.
#include "relay.h"

#include <netinet/tcp.h>

// TCP stalls in a buffer that holds fewer segments. Loopback's own are 64 KiB.
enum { LEAST_SEGMENTS = 4 };
// The most that the kernel joins into one packet in a queue.
enum { PACKET_BYTES = 64 * 1024 };
// The kernel charges each of a flow's two sockets in whole pages.
enum { PAGE_BYTES = 4096 };

// What remains of the part of the pool that is given out freely. It is negative once that is used up.
static int64_t plenty_left(const Relay *relay) {
  return relay->pool / relay->tuning.free_part - relay->granted;
}

static bool is_tight(const Relay *relay, int64_t more) {
  return more > plenty_left(relay);
}

// The most that a flow may have is a part of what the others have left, so flows that all want more settle
// at equal shares. It is a large part of the pool's first two thirds, for a few fast flows, or a small part
// of the whole, so that there is still some for a newcomer when those few have stalled.
static int share_of(const Relay *relay, const Side *source) {
  int64_t others = relay->granted - source->grant.bytes;
  int64_t share = MAX((relay->pool * 2 / 3 - others) / 2, (relay->pool - others) / relay->tuning.crowd_part);
  return MIN(MAX(share, 0), INT32_MAX / 2);
}

// How much to read at once while memory is wanted, and how much to leave unsent. A reader that stalls leaves both
// behind, so a grant is a buffer and two of these.
static int portion_of(const Relay *relay, int buffer) {
  return MIN(buffer / 4, relay->tuning.unsent_bytes);
}

// What a flow keeps when the pool is empty. While its reader is full, a buffer only stores bytes and adds no speed, so
// there need only be room for the window to reopen.
static int least_buffer(const Relay *relay, const Grant *grant) {
  int segments = MIN(grant->segment * LEAST_SEGMENTS, relay->tuning.usual_buffer_bytes);
  if (grant->reader_is_full) return MAX(segments / 2, PAGE_BYTES);
  return MAX(segments, relay->tuning.least_buffer_bytes);
}

static int largest_buffer(const Relay *relay, const Side *source) {
  int share = share_of(relay, source);
  return MAX(share - 2 * portion_of(relay, share / 3 * 2), least_buffer(relay, &source->grant));
}

static void charge(Relay *relay, Side *source, int bytes) {
  relay->granted += bytes - source->grant.bytes;
  source->grant.bytes = bytes;
}

static void resize(Side *source, int size) {
  source->grant.buffer = socket_size_receive(source->fd, size);
  source->own_receive_size = MAX(source->own_receive_size, size);
}

// Whether a flow's sender has had time to use any window that it was offered at `since_ms`.
static bool long_ago(const Relay *relay, const Grant *grant, uint64_t since_ms) {
  return relay->now_ms - since_ms > (uint64_t)grant->period_ms + relay->tuning.spare_ms;
}

// Whether it has a large buffer that it hasn't needed lately, while others want the memory.
static bool has_spare(const Relay *relay, const Grant *grant) {
  return grant->buffer > relay->tuning.usual_buffer_bytes && is_tight(relay, -grant->bytes) &&
         long_ago(relay, grant, grant->needed_ms);
}

// Whether a flow should get a larger buffer. The buffer is what limits it if it moves half of that in two round
// trips.
static bool earns_more(const Relay *relay, Side *source, int buffer) {
  Grant *grant = &source->grant;
  if (relay->now_ms - grant->period_began_ms > (uint64_t)grant->period_ms) {
    SocketPath path = socket_path(source->fd, source->backlogged);
    grant->segment = path.segment;
    grant->period_ms = 2 * path.round_trip_ms + relay->tuning.least_period_ms;
    grant->period_began_ms = relay->now_ms;
    grant->period_written = grant->written;
  }
  if (source->written - grant->period_written < (uint64_t)buffer / 2) return false;
  grant->needed_ms = relay->now_ms;
  return true;
}

static void fit_receive_buffer(Relay *relay, Side *source, SocketMemory in, int queued) {
  Grant *grant = &source->grant;
  // Small reads need no grant, yet can make the kernel grow a buffer. So a first size counts as growth too.
  int size = in.receive_buffer;
  int before = grant->buffer ? grant->buffer : MIN(size, relay->tuning.usual_buffer_bytes);
  bool earns = earns_more(relay, source, before);
  int largest = largest_buffer(relay, source);
  // A client's kernel takes the first bytes even if the client never reads, so those earn little.
  bool has_read = source->written >= (uint64_t)relay->tuning.unread_bytes + queued;
  int allowed = has_read ? largest : MIN(largest, relay->tuning.usual_buffer_bytes * 3 / 2);
  // A sender in slow start nearly triples each round trip, and hears of a larger window only after one.
  int earned = earns ? MIN(before * 4LL, allowed) : 0;
  grant->buffer = size;
  if (source->own_receive_size) {
    if (earned > size + size / 4) resize(source, earned);
  } else if (size > largest || (relay->can_unlock && is_tight(relay, size - before))) {
    // Shrinks a buffer that the kernel has just grown. Part of it may already have been advertised as window, and
    // bytes that no longer fit are dropped, which stalls their sender for 200 ms. So while the pool has plenty, room
    // is kept for the largest window that can have been advertised.
    int offered = MIN(in.received + 2LL * socket_window(source->fd), plenty_left(relay));
    resize(source, MIN(size, MAX(MAX(allowed, offered), in.received + before)));
  }
}

// TCP_NOTSENT_LOWAT bounds the send queue of a nearby reader. A distant one has many bytes in flight too, which
// SO_SNDBUF caps.
static void fit_send_queue(Relay *relay, Side *source, Side *sink, int queued) {
  Grant *grant = &source->grant;
  int share = share_of(relay, source);
  // More bytes in flight need more behind them, but those stay queued if the reader then stalls.
  int unsent = MIN(MAX(grant->buffer / 4, MIN(queued / 2, share / 8)), relay->tuning.unsent_bytes);
  if (unsent > grant->unsent * 5 / 4 || unsent < grant->unsent * 3 / 4)
    socket_set(sink->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, grant->unsent = unsent);

  int most = MAX(share, grant->buffer + relay->tuning.least_send_bytes);
  int set = sink->own_send_size;
  if (queued > most || (set && most > set + set / 2))
    socket_size_send(sink->fd, sink->own_send_size = most, queued > most);
}

// Call it after reads, since those are when the kernel grows a receive buffer.
void grant_update(Relay *relay, Link *link, int from) {
  Side *source = &link->side[from], *sink = &link->side[!from];
  Grant *grant = &source->grant;
  SocketMemory in = socket_memory(source->fd), out = socket_memory(sink->fd);
  // Small messages that are taken as they come, as on a watch, need no grant.
  bool light = !grant->bytes && !source->bulk && !source->backlogged && !source->own_receive_size &&
               out.sending < relay->tuning.copy_bytes;
  if (!light) {
    if (!grant->bytes) grant->needed_ms = relay->now_ms;
    grant->reader_is_full = grant_is_small(relay, source) &&
                            socket_peer_window(sink->fd) - out.sending < 2 * relay->tuning.least_buffer_bytes;
    fit_receive_buffer(relay, source, in, out.sending);
    fit_send_queue(relay, source, sink, out.sending);
    int onward = MAX(2 * portion_of(relay, grant->buffer), out.sending + (int)source->held);
    charge(relay, source, MAX(grant->buffer, in.received) + onward + 2 * PAGE_BYTES);
  }
  grant->written = source->written;
  grant->updated_ms = relay->now_ms;
}

// Whether it has moved enough to need an update, which costs two system calls. While the pool has plenty, that
// is as much as the kernel wants to see moved before it grows a buffer.
bool grant_is_stale(const Relay *relay, const Side *source) {
  int step = relay->tuning.copy_bytes;
  if (grant_is_small(relay, source)) step = MIN(step, source->grant.buffer / 2);
  if (source->grant.bytes && !is_tight(relay, 0)) step = MAX(step, source->grant.buffer / 4);
  return source->written - source->grant.written >= (uint64_t)step;
}

// How much to read at once. What the reader doesn't take of it has to be held. The kernel also grows a buffer
// by what is read from it, so large reads wait until the flow has written a good deal.
int grant_step(const Relay *relay, const Side *source) {
  int buffer = source->grant.buffer ? source->grant.buffer : relay->tuning.usual_buffer_bytes;
  // The smallest buffers are emptied in one read, which lets the sender refill them with one packet. That waits until
  // their size is set, or the kernel would grow them.
  int whole = source->own_receive_size ? MIN(buffer, relay->tuning.least_buffer_bytes) : 0;
  if (grant_is_small(relay, source)) return MAX(buffer / 2, whole);
  if (is_tight(relay, 0)) return portion_of(relay, buffer);
  return MIN(MAX((uint64_t)buffer / 4, source->written / 2), (uint64_t)relay->tuning.pipe_bytes);
}

bool grant_is_small(const Relay *relay, const Side *source) {
  return source->grant.buffer && source->grant.buffer < relay->tuning.usual_buffer_bytes;
}

// Call it before a read of up to `most` bytes. TCP can't take back an advertised window, and bytes that no longer
// fitted would be dropped. So a buffer shrinks at once only when its window is closed, and otherwise by what the read
// is about to free. A packet is freed only once all of it is read.
void grant_shrink(Relay *relay, Side *source, int most) {
  Grant *grant = &source->grant;
  int buffer = grant->buffer, wanted = largest_buffer(relay, source);
  if (has_spare(relay, grant)) wanted = MIN(wanted, relay->tuning.usual_buffer_bytes);
  if (wanted >= buffer - buffer / 8) return;
  int received = socket_memory(source->fd).received;
  // A small buffer that is nearly full has no room for a window. A large one may have.
  bool closed = source->backlogged && received >= buffer - buffer / 8 &&
                (buffer <= LEAST_SEGMENTS * PACKET_BYTES || long_ago(relay, grant, grant->updated_ms));
  int freed = closed ? buffer : socket_unread(source->fd) <= most ? received : most - PACKET_BYTES;
  if (freed > 0) resize(source, MAX(wanted, buffer - freed));
}

void grant_release(Relay *relay, Side *source) {
  charge(relay, source, 0);
}

// Takes back the grants of flows that have gone quiet with nothing in their buffers. A large buffer stays
// until its memory is wanted, so that the next download on that connection starts at full speed.
static void reclaim(Relay *relay, Side *source, const Side *sink) {
  Grant *grant = &source->grant;
  if (!grant->bytes || source->readable || source->held || source->frozen) return;
  if (!long_ago(relay, grant, grant->updated_ms)) return;
  bool large = grant->buffer > relay->tuning.usual_buffer_bytes;
  if ((large && !is_tight(relay, 0)) || socket_queued(sink->fd) > relay->tuning.copy_bytes) return;
  if (large) resize(source, relay->tuning.usual_buffer_bytes);
  grant_release(relay, source);
}

// Links take kernel memory too, so the pool must be sized again when many have come.
int64_t grants_demand(const Relay *relay) {
  return relay->granted + (int64_t)(relay->capacity - relay->free_count) * relay->tuning.link_bytes;
}

void grants_set_pool(Relay *relay, int64_t bytes) {
  relay->pool = bytes;
  for (uint32_t id = 0; id < relay->capacity && relay->granted; id++) {
    Link *link = relay->links[id];
    for (int from = CLIENT; link && from <= BACKEND; from++)
      reclaim(relay, &link->side[from], &link->side[!from]);
  }
  relay->alarm_at = grants_demand(relay) + relay->tuning.alarm_bytes;
}

// A new socket offers its first window before its flow has a grant. In a crowd, those windows must be small.
void grant_prepare_dial(const Relay *relay, Side *backend) {
  int64_t each = relay->pool / relay->tuning.free_part / (relay->capacity - relay->free_count);
  int size = MAX(MIN(each, relay->tuning.usual_buffer_bytes), relay->tuning.least_buffer_bytes);
  if (size == relay->tuning.usual_buffer_bytes) return;
  socket_set(backend->fd, IPPROTO_TCP, TCP_MAXSEG, size / LEAST_SEGMENTS);
  // A socket that connects with a locked buffer can never scale its window up.
  if (relay->can_unlock) socket_start_small(backend->fd, backend->grant.buffer = size);
}
