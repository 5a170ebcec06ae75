// What passes between processes: frozen links, and messages with descriptors over Unix sockets.
#include "glue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

// A later release adopts links from this one, so these names and what they mean must stay.
#define LINK_FIELDS(X) X(phase) X(answered) X(committed) X(flight_lost) X(last_speaker)
#define SIDE_FIELDS(X)                                                                                       \
  X(fd) X(held) X(written) X(error) X(urgent) X(at_end) X(finished) X(own_receive_size)            \
  X(own_send_size)
#define HELD_FD "parcel"

static const char *const SIDE_NAMES[] = {"client", "backend"};

enum { MAX_FDS = 253 }; // the kernel's SCM_MAX_FD

typedef union {
  struct cmsghdr header;
  char space[CMSG_SPACE(MAX_FDS * sizeof(int))];
} Rights;

static napi_value property(napi_env env, napi_value object, const char *name) {
  napi_value value = NULL;
  napi_get_named_property(env, object, name, &value);
  return value;
}

static int64_t field(napi_env env, napi_value object, const char *name) {
  int64_t value = -1;
  napi_get_value_int64(env, property(env, object, name), &value);
  return value;
}

#define PUT(name) napi_set_named_property(env, object, #name, number(env, record->name));
#define GET(name) record->name = field(env, object, #name);

static napi_value describe_side(napi_env env, const Side *record) {
  napi_value object;
  napi_create_object(env, &object);
  SIDE_FIELDS(PUT)
  napi_set_named_property(env, object, HELD_FD, number(env, record->pipe ? record->pipe->out : record->held_fd));
  return object;
}

static void restore_side(napi_env env, napi_value object, Side *record) {
  SIDE_FIELDS(GET)
  record->held_fd = field(env, object, HELD_FD);
  record->frozen = true;
}

napi_value js_freeze(napi_env env, napi_callback_info info) {
  Call call;
  napi_value object;
  if (!link_call(env, info, &call)) return NULL;
  Link *record = call.link;
  int error = link_freeze(&call.engine->relay, record);
  if (error) return number(env, error);
  napi_create_object(env, &object);
  LINK_FIELDS(PUT)
  for (int i = CLIENT; i <= BACKEND; i++)
    napi_set_named_property(env, object, SIDE_NAMES[i], describe_side(env, &record->side[i]));
  return object;
}

napi_value js_adopt(napi_env env, napi_callback_info info) {
  Call call;
  Address peer;
  size_t size = 0;
  if (!engine_call(env, info, &call)) return NULL;
  napi_value object = call.arg[0];
  char *flight = array_of(env, call.arg[1], napi_uint8_array, &size);
  if (!address_of(env, call.arg[2], call.arg[3], &peer)) return number(env, -EINVAL);

  char *copy = flight && size ? malloc(size) : NULL;
  Link *record = copy || !size ? relay_add_link(&call.engine->relay) : NULL;
  if (!record) {
    free(copy);
    return number(env, -ENOMEM);
  }
  LINK_FIELDS(GET)
  for (int i = CLIENT; i <= BACKEND; i++)
    restore_side(env, property(env, object, SIDE_NAMES[i]), &record->side[i]);
  record->flight = copy ? memcpy(copy, flight, size) : NULL;
  record->flight_size = size;
  record->peer = peer;
  return number(env, record->id);
}

napi_value js_thaw(napi_env env, napi_callback_info info) {
  Call call;
  if (!link_call(env, info, &call)) return NULL;
  double *meter = meter_of(env, call.arg[1]);
  if (meter) call.link->meter = meter;
  return number(env, call.link->meter ? link_thaw(&call.engine->relay, call.link) : -EINVAL);
}

// Returns the address's size. A leading @ names an abstract socket.
static int unix_address(napi_env env, napi_value path, struct sockaddr_un *address) {
  size_t size;
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  if (napi_get_value_string_utf8(env, path, NULL, 0, &size) != napi_ok) return -EINVAL;
  if (size >= sizeof address->sun_path) return -ENAMETOOLONG;
  napi_get_value_string_utf8(env, path, address->sun_path, sizeof address->sun_path, NULL);
  if (address->sun_path[0] == '@') address->sun_path[0] = 0;
  return offsetof(struct sockaddr_un, sun_path) + size;
}

static int keep_channel(Relay *relay, int fd, bool failed) {
  int error = failed ? -errno : relay_watch_channel(relay, fd);
  if (!error) return relay_own(relay, fd);
  if (fd >= 0) close(fd);
  return error;
}

napi_value js_openChannel(napi_env env, napi_callback_info info) {
  Call call;
  struct sockaddr_un address;
  if (!engine_call(env, info, &call)) return NULL;
  int size = unix_address(env, call.arg[0], &address);
  if (size < 0) return number(env, size);
  bool serves = int_of(env, call.arg[1]) == 1;
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  struct sockaddr *any = (struct sockaddr *)&address;
  bool failed = fd < 0 || (serves ? bind(fd, any, size) || listen(fd, SOMAXCONN) : connect(fd, any, size));
  return number(env, keep_channel(&call.engine->relay, fd, failed));
}

napi_value js_acceptChannel(napi_env env, napi_callback_info info) {
  Call call;
  if (!engine_call(env, info, &call)) return NULL;
  int fd = accept4(int_of(env, call.arg[0]), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  return number(env, keep_channel(&call.engine->relay, fd, fd < 0));
}

napi_value js_peer(napi_env env, napi_callback_info info) {
  Call call;
  napi_value object;
  struct ucred peer = {.uid = -1, .gid = -1}, *record = &peer;
  if (!engine_call(env, info, &call)) return NULL;
  getsockopt(int_of(env, call.arg[0]), SOL_SOCKET, SO_PEERCRED, record, &(socklen_t){sizeof peer});
  napi_create_object(env, &object);
  PUT(pid);
  PUT(uid);
  PUT(gid);
  return object;
}

napi_value js_send(napi_env env, napi_callback_info info) {
  Call call;
  struct iovec bytes = {0};
  Rights rights = {0};
  size_t count = 0;
  if (!engine_call(env, info, &call)) return NULL;
  bytes.iov_base = array_of(env, call.arg[1], napi_uint8_array, &bytes.iov_len);
  int *fds = array_of(env, call.arg[2], napi_int32_array, &count);
  if (!bytes.iov_base || count > MAX_FDS) return number(env, -EINVAL);

  struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};
  if (fds && count) {
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    rights.header.cmsg_len = CMSG_LEN(count * sizeof *fds);
    memcpy(CMSG_DATA(&rights.header), fds, count * sizeof *fds);
    message.msg_control = &rights;
    message.msg_controllen = CMSG_SPACE(count * sizeof *fds);
  }
  ssize_t size = sendmsg(int_of(env, call.arg[0]), &message, MSG_NOSIGNAL);
  return number(env, size < 0 ? -errno : size);
}

napi_value js_receive(napi_env env, napi_callback_info info) {
  Call call;
  struct iovec bytes = {0};
  Rights rights;
  uint32_t length = 0;
  if (!engine_call(env, info, &call)) return NULL;
  bytes.iov_base = array_of(env, call.arg[1], napi_uint8_array, &bytes.iov_len);
  if (!bytes.iov_base || napi_get_array_length(env, call.arg[2], &length) != napi_ok)
    return number(env, -EINVAL);

  struct msghdr message = {
      .msg_iov = &bytes, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
  ssize_t size = recvmsg(int_of(env, call.arg[0]), &message, MSG_CMSG_CLOEXEC);
  if (size < 0) return number(env, -errno);
  struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  size_t count =
      header && header->cmsg_type == SCM_RIGHTS ? (header->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
  for (size_t i = 0; i < count; i++)
    napi_set_element(env, call.arg[2], length++, number(env, ((int *)CMSG_DATA(header))[i]));
  // The kernel drops the descriptors that this process has no room for. A -1 marks where they are missing.
  if (message.msg_flags & MSG_CTRUNC) napi_set_element(env, call.arg[2], length, number(env, -1));
  return number(env, size);
}

napi_value js_duplicate(napi_env env, napi_callback_info info) {
  Call call;
  if (!engine_call(env, info, &call)) return NULL;
  int fd = fcntl(int_of(env, call.arg[0]), F_DUPFD_CLOEXEC, 0);
  if (fd < 0) return number(env, -errno);
  return number(env, int_of(env, call.arg[1]) == 1 ? relay_own(&call.engine->relay, fd) : fd);
}

napi_value js_sendDatagram(napi_env env, napi_callback_info info) {
  size_t count = 2, length = 0;
  napi_value arg[2];
  struct sockaddr_un address;
  if (napi_get_cb_info(env, info, &count, arg, NULL, NULL) != napi_ok) return NULL;
  int size = unix_address(env, arg[0], &address);
  void *bytes = array_of(env, arg[1], napi_uint8_array, &length);
  if (size < 0 || !bytes) return number(env, size < 0 ? size : -EINVAL);
  int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return number(env, -errno);
  int error = sendto(fd, bytes, length, MSG_NOSIGNAL, (struct sockaddr *)&address, size) < 0 ? -errno : 0;
  close(fd);
  return number(env, error);
}
