// floor PORT BACKEND_PORT [threaded]: about the least that a TCP relay on loopback can do, to show what the
// kernel alone costs. It has one backend, no timers, no counters and no half-close, and it trusts its peers.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { COPY_BYTES = 16384, PIPE_BYTES = 1 << 20, MAX_FDS = 65536, BATCH = 128 };

// A socket, and the bytes read from it that wait in its pipe.
static struct End {
  int peer, pipe[2];
  ssize_t held;
  bool open, readable, hung_up, bulk;
} ends[MAX_FDS];

static int epoll;

static int set(int fd, int level, int name) {
  setsockopt(fd, level, name, &(int){1}, sizeof(int));
  return fd;
}

static int new_socket(void) {
  return set(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), IPPROTO_TCP, TCP_NODELAY);
}

static struct sockaddr_in loopback(const char *port) {
  return (struct sockaddr_in){AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}};
}

static void watch(int fd, int peer) {
  if (fd >= MAX_FDS) errx(1, "too many connections");
  ends[fd] = (struct End){.peer = peer, .pipe = {-1, -1}, .open = true};
  struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.fd = fd}};
  epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
}

static void drop(int fd) {
  ends[fd].open = false;
  close(fd);
  for (int i = 0; i < 2 && ends[fd].pipe[i] >= 0; i++) close(ends[fd].pipe[i]);
}

static int pipe_of(struct End *end) {
  if (end->pipe[0] < 0 && pipe2(end->pipe, O_NONBLOCK) == 0) fcntl(end->pipe[0], F_SETPIPE_SZ, PIPE_BYTES);
  return end->pipe[1];
}

// Small reads are copied, and those after a large one are spliced. Returns false at the end of the stream.
static bool pump(int fd) {
  static char buffer[COPY_BYTES];
  for (struct End *end = &ends[fd];;) {
    if (end->held) {
      ssize_t sent = splice(end->pipe[0], NULL, end->peer, NULL, end->held, SPLICE_F_NONBLOCK);
      if (sent <= 0) return true;
      end->held -= sent;
      continue;
    }
    if (!end->readable) return !end->hung_up;
    ssize_t size = end->bulk ? splice(fd, NULL, pipe_of(end), NULL, PIPE_BYTES, SPLICE_F_NONBLOCK)
                             : recv(fd, buffer, COPY_BYTES, 0);
    if (size <= 0) {
      end->readable = false;
    } else if (end->bulk) {
      end->held = size;
    } else {
      ssize_t sent = send(end->peer, buffer, size, 0);
      if (sent < 0) sent = 0;
      if (sent < size) end->held = write(pipe_of(end), buffer + sent, size - sent);
      end->readable = end->bulk = size == COPY_BYTES;
    }
  }
}

// Node always has other threads. Even one that sleeps makes the kernel count references at each socket call.
static void *sleep_on(void *nothing) {
  pause();
  return nothing;
}

int main(int argc, char **argv) {
  if (argc < 3) errx(2, "usage: floor PORT BACKEND_PORT [threaded]");
  if (argc > 3 && pthread_create(&(pthread_t){0}, NULL, sleep_on, NULL)) errx(1, "no thread");
  signal(SIGPIPE, SIG_IGN);
  struct sockaddr_in own = loopback(argv[1]), backend = loopback(argv[2]);
  int listener = set(new_socket(), SOL_SOCKET, SO_REUSEADDR);
  setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
  if (bind(listener, (struct sockaddr *)&own, sizeof own) || listen(listener, 65535)) err(1, "listen");
  epoll = epoll_create1(0);
  epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.fd = listener}});

  for (struct epoll_event reports[BATCH];;) {
    bool client_waits = false;
    for (int i = 0, count = epoll_wait(epoll, reports, BATCH, -1); i < count; i++) {
      int fd = reports[i].data.fd, peer = ends[fd].peer;
      client_waits |= fd == listener;
      if (!ends[fd].open) continue;
      ends[fd].readable |= reports[i].events & EPOLLIN;
      ends[fd].hung_up |= reports[i].events & (EPOLLRDHUP | EPOLLERR);
      if (!(reports[i].events & EPOLLERR) && pump(fd) && pump(peer)) continue;
      drop(fd);
      drop(peer);
    }
    // After the batch, whose later reports may name a descriptor that it closed.
    for (int client; client_waits && (client = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
      int master = new_socket();
      connect(master, (struct sockaddr *)&backend, sizeof backend);
      watch(client, master);
      watch(master, client);
    }
  }
}
