// The splice engine's mechanism. Nothing here knows of Node-API, and nothing frees a link by itself:
// what happens is queued as events, and the caller answers with commands between batches.
#ifndef APILB_RELAY_H
#define APILB_RELAY_H

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

// These mirror addon.ts and meter.ts.
enum {
  EV_ACCEPTED,
  EV_DROPPED,
  EV_CONNECTED,
  EV_ANSWERED,
  EV_LOST,
  EV_FINISHED,
  EV_BROKE,
  EV_ACCEPT_FAILED,
  EV_COPYING,
  EV_ALARM,
  EV_READY,
  EV_CLIENT_SENT,
  EV_WITHDRAWN,
};
enum { CLIENT, BACKEND };
enum { METER_SENT, METER_RECEIVED, METER_SPLICED, METER_FRESH, METER_UNANSWERED, METER_LENGTH };
enum { ACCEPTING, QUEUEING, REFUSING, ENDING };

// One flow's measurement. transport.ts explains the fields.
typedef struct {
  double id, from, bytes, delivered, pending, unanswered, waited_ms, quiet_ms;
} Sample;

enum {
  BATCH = 128,       // readiness reports taken at once
  ACCEPT_BURST = 16, // clients accepted for one report
  MAX_TURNS = 16,    // downloads served after each batch
  EVENT_INTS = 3,    // type, id, detail
  MAX_EVENTS = (BATCH + MAX_TURNS) * ACCEPT_BURST + 1,
  MAX_PIPES = 32,
  MAX_SPARE_PIPES = 16,
};

// Explained, with their values, in addon.ts.
typedef struct {
  int copy_bytes, bulk_copy_bytes, flight_bytes, turn_bytes, unsent_bytes;
  int usual_buffer_bytes, least_buffer_bytes, least_send_bytes, free_part, least_period_ms, spare_ms;
  int crowd_part, unread_bytes, alarm_bytes, link_bytes;
  int pipe_bytes, least_pipe_bytes, pipes, pipe_wait_ms;
  int keepalive_idle_s, keepalive_interval_s, keepalive_count;
  int stay_ms;
} Tuning;

typedef union {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} Address;

typedef struct {
  int out, in;         // -1 while closed
  struct Side *holder; // NULL while free
} Pipe;

// A flow's part of the pool.
typedef struct {
  int bytes;        // 0 while it has none
  int buffer;       // the size of its receive buffer, or 0 until that has been asked
  int unsent;       // how much may wait in its send queue beyond the bytes in flight, or 0 until set
  int segment;      // the largest that its sender may use
  int period_ms;    // two round trips to its sender
  // It is small, and its reader's own socket has little room left.
  bool reader_is_full;
  uint64_t updated_ms, written; // the time and the flow's count at the last update
  uint64_t period_began_ms, period_written;
  uint64_t needed_ms; // when its buffer last held it back
} Grant;

typedef struct {
  int received, receive_buffer, sending;
} SocketMemory;

typedef struct {
  int round_trip_ms, segment;
} SocketPath;

// One socket, and the flow of bytes that is read from it.
typedef struct Side {
  int fd;
  bool readable, writable;
  bool hung_up;    // nothing more will arrive than is already queued
  bool urgent;     // has had out-of-band data, at which splice stops and reads come up short
  bool at_end;     // its FIN has been read
  bool finished;   // and passed on
  bool bulk;       // its last read was large, so the next is spliced
  bool muted;      // not watched for input, since the other side can't take what has already arrived
  bool backlogged; // its bytes have waited for the other side, and it hasn't been emptied since
  bool copies;     // the kernel has refused to splice its bytes
  bool frozen;     // its link is being handed over
  int error;
  // Bytes read and not yet written are in one of `pipe`, `rest` or, while frozen, the file `held_fd`.
  uint32_t held, rest_at, rest_size;
  Pipe *pipe;
  char *rest;
  int held_fd;
  // 0 while the kernel sizes this socket's buffer. Once we do, a size that it may return to.
  int own_receive_size, own_send_size;
  Grant grant;
  uint64_t written, wrote_ms;
  uint64_t settled; // `written` when the flow was last measured empty
} Side;

#define NO_SOCKET ((Side){.fd = -1, .held_fd = -1})

typedef enum { WAITING, DIALLING, RELAYING, OVER } Phase;

typedef struct Link {
  Side side[2];
  struct Link *next, *previous; // in the ring of those that wait for a turn, or NULL
  uint32_t id, serial;
  Phase phase;
  bool answered, committed, flight_lost;
  int last_speaker; // a side, or -1
  uint32_t flight_size;
  char *flight;
  double *meter; // the caller's, and alive as long as the link
  Address peer;
} Link;

typedef struct {
  Tuning tuning;
  int epoll, reserve_fd, wake_fd, timer_fd;
  bool timer_runs;
  uint64_t now_ns, now_ms, batches, last_accept_batch;
  int64_t pool, granted; // bytes
  int64_t alarm_at;      // EV_ALARM comes when grants_demand passes this
  bool can_unlock;       // whether a socket buffer that has been set can be given back to the kernel
  char *buffer;

  Link **links, *next_turn;
  uint32_t *free_ids;
  uint32_t capacity, free_count, serial;

  int *owned; // listeners and Unix sockets
  int owned_count;

  Pipe pipes[MAX_PIPES];
  uint64_t pipe_refused_ms;

  int32_t *events; // the caller's: MAX_EVENTS * EVENT_INTS
  int event_count;
} Relay;

// Functions that can fail return a negative errno.

// relay.c
int relay_open(Relay *relay);
void relay_close(Relay *relay);
void relay_tick(Relay *relay);
bool relay_start_timer(Relay *relay, int ms);
void relay_poll(Relay *relay, int timeout_ms);
int relay_watch(Relay *relay, int operation, const Link *link, int side);
int relay_watch_listener(Relay *relay, int fd);
int relay_watch_channel(Relay *relay, int fd);
void relay_unwatch(Relay *relay, int fd);
int relay_own(Relay *relay, int fd);
void relay_disown(Relay *relay, int fd);
void relay_emit(Relay *relay, int type, uint32_t id, int detail);
void relay_withdraw_dial(Relay *relay, uint32_t id);
Link *relay_add_link(Relay *relay);
Link *relay_find_link(const Relay *relay, uint32_t id);
void relay_remove_link(Relay *relay, Link *link);

// listener.c
int listener_open(Relay *relay, const Address *address, bool ipv6_only, bool free_bind);
int listener_adopt(Relay *relay, int fd);
int listener_set_mode(Relay *relay, int fd, int mode);
void listener_ready(Relay *relay, int fd, bool busy);

// link.c
enum { RESET, KEEP_FINISHED, FORGET };
int link_adopt(Relay *relay, int fd, const Address *peer);
int link_dial(Relay *relay, Link *link, const Address *target, const Address *source, double *meter);
void link_commit(Relay *relay, Link *link);
void link_close(Relay *relay, Link *link, int how);
int link_freeze(Relay *relay, Link *link);
int link_thaw(Relay *relay, Link *link);
void link_ready(Relay *relay, Link *link, int side, uint32_t events);
size_t link_take_turn(Relay *relay, Link *link);
void link_heard(Relay *relay, Link *link, int from, const char *bytes, size_t size);

// flow.c
size_t flow_pump(Relay *relay, Link *link, int from, bool has_turn);

// turns.c
void turn_request(Relay *relay, Link *link);
void turn_cancel(Relay *relay, Link *link);
void turns_take(Relay *relay);

// gauge.c
void flow_measure(const Relay *relay, Link *link, int from, Sample *sample);
size_t flows_measure(Relay *relay, Sample *samples, size_t most);

// grant.c
void grant_prepare_dial(const Relay *relay, Side *backend);
void grant_update(Relay *relay, Link *link, int from);
bool grant_is_stale(const Relay *relay, const Side *source);
int grant_step(const Relay *relay, const Side *source);
bool grant_is_small(const Relay *relay, const Side *source);
void grant_shrink(Relay *relay, Side *source, int most);
void grant_release(Relay *relay, Side *source);
int64_t grants_demand(const Relay *relay);
void grants_set_pool(Relay *relay, int64_t bytes);

// held.c
bool pipe_borrow(Relay *relay, Side *side);
void pipes_close(Relay *relay);
bool held_keep(Side *side, const char *bytes, size_t size);
bool held_spill(Relay *relay, Side *side);
int held_to_file(Side *side);
void held_release(Relay *relay, Side *side);

// socket.c
void socket_set(int fd, int level, int name, int value);
int socket_get(int fd, int level, int name);
void socket_prepare(const Relay *relay, int fd);
bool sockets_can_unlock(void);
void socket_start_small(int fd, int size);
int socket_size_receive(int fd, int size);
void socket_size_send(int fd, int size, bool locked);
struct tcp_info socket_info(int fd);
SocketMemory socket_memory(int fd);
SocketPath socket_path(int fd, bool backlogged);
int socket_window(int fd);
int socket_peer_window(int fd);
int socket_unread(int fd);
int socket_queued(int fd);
bool socket_has_sent_all(int fd);
void socket_uncork(int fd);
void socket_hold_ack(int fd);
void socket_send_ack(int fd);
int socket_bind_foreign(int fd, const Address *source);
void socket_reset(int fd);
socklen_t address_size(const Address *address);
bool address_is_loopback(const Address *address);

#endif
