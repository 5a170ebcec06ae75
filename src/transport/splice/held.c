// Where bytes wait between a read and a write: in one of the relay's pipes, or in memory.
#include "relay.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// From this size memory is mapped, because malloc might keep it from the system once it is freed.
#ifndef __SANITIZE_ADDRESS__
enum { MAPPED_BYTES = 64 * 1024 };
#else
enum { MAPPED_BYTES = INT32_MAX }; // the sanitizer checks only what comes from malloc
#endif

static bool allocate(Side *side, size_t size) {
  void *rest = size < MAPPED_BYTES
                   ? malloc(size)
                   : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!rest || rest == MAP_FAILED) return false;
  side->rest = rest;
  side->rest_size = size;
  side->rest_at = 0;
  return true;
}

static void deallocate(Side *side) {
  if (!side->rest) return;
  if (side->rest_size < MAPPED_BYTES) free(side->rest);
  else munmap(side->rest, side->rest_size);
  side->rest = NULL;
}

static void pipe_close(Pipe *pipe) {
  if (pipe->out < 0) return;
  close(pipe->out);
  close(pipe->in);
  pipe->out = pipe->in = -1;
}

// Past the user's pipe quota a new pipe has two pages and can't grow. Copying is faster than that, so it is closed
// again.
static bool pipe_open(Relay *relay, Pipe *pipe) {
  const Tuning *tuning = &relay->tuning;
  int ends[2];
  if (relay->now_ms - relay->pipe_refused_ms < (uint64_t)tuning->pipe_wait_ms) return false;
  if (pipe2(ends, O_NONBLOCK | O_CLOEXEC)) return false;
  *pipe = (Pipe){.out = ends[0], .in = ends[1]};
  for (int size = tuning->pipe_bytes; size >= tuning->least_pipe_bytes; size /= 2)
    if (fcntl(pipe->out, F_SETPIPE_SZ, size) >= 0) return true;
  pipe_close(pipe);
  relay->pipe_refused_ms = relay->now_ms;
  relay_emit(relay, EV_COPYING, 0, 0);
  return false;
}

// A free pipe, else a new one, else the one whose flow has been stalled the longest.
static Pipe *pipe_find(Relay *relay) {
  Pipe *closed = NULL, *stalled = NULL;
  uint64_t stalled_since = relay->now_ms - relay->tuning.pipe_wait_ms;
  for (Pipe *pipe = relay->pipes; pipe < relay->pipes + relay->tuning.pipes; pipe++) {
    if (pipe->out < 0) {
      if (!closed) closed = pipe;
    } else if (!pipe->holder) {
      return pipe;
    } else if (!pipe->holder->frozen && pipe->holder->wrote_ms <= stalled_since) {
      stalled = pipe;
      stalled_since = pipe->holder->wrote_ms;
    }
  }
  if (closed && pipe_open(relay, closed)) return closed;
  if (!stalled || !held_spill(relay, stalled->holder)) return NULL;
  return stalled->out >= 0 || pipe_open(relay, stalled) ? stalled : NULL;
}

bool pipe_borrow(Relay *relay, Side *side) {
  side->pipe = pipe_find(relay);
  if (side->pipe) side->pipe->holder = side;
  return side->pipe;
}

void pipes_close(Relay *relay) {
  for (int i = 0; i < MAX_PIPES; i++) pipe_close(&relay->pipes[i]);
}

// A pipe that still holds bytes is closed, or its next borrower would send them to another connection.
static void let_go(Relay *relay, Side *side, bool empty) {
  if (side->held_fd >= 0) close(side->held_fd);
  side->held_fd = -1;
  if (!side->pipe) return;
  if (!empty || side->pipe - relay->pipes >= MAX_SPARE_PIPES) pipe_close(side->pipe);
  side->pipe->holder = NULL;
  side->pipe = NULL;
}

bool held_keep(Side *side, const char *bytes, size_t size) {
  if (size == 0) return true;
  if (!allocate(side, size)) return false;
  memcpy(side->rest, bytes, size);
  side->held = size;
  return true;
}

// Moves the held bytes from a pipe or from `held_fd` into memory. One read takes all that either has.
bool held_spill(Relay *relay, Side *side) {
  if (!allocate(side, side->held)) return false;
  if (read(side->pipe ? side->pipe->out : side->held_fd, side->rest, side->held) != (ssize_t)side->held) {
    deallocate(side);
    return false;
  }
  let_go(relay, side, true);
  return true;
}

// Moves the held bytes from memory into an anonymous file, whose descriptor can be passed to another process.
int held_to_file(Side *side) {
  if (!side->rest) return 0;
  int file = memfd_create("apilb-held", MFD_CLOEXEC);
  if (file < 0) return -errno;
  if (pwrite(file, side->rest + side->rest_at, side->held, 0) != (ssize_t)side->held) {
    close(file);
    return -ENOMEM;
  }
  deallocate(side);
  side->held_fd = file;
  return 0;
}

void held_release(Relay *relay, Side *side) {
  let_go(relay, side, side->held == 0);
  deallocate(side);
  side->held = 0;
}
