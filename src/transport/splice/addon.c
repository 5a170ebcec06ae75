// Opens a relay, and runs it from Node's event loop.
#include "glue.h"

#include <errno.h>
#include <stdlib.h>

enum { HOT_WAKEUPS = 8, HOT_GAP_NS = 1000000, MAX_BACKOFF = 4096 };

static void dispatch(Engine *engine) {
  napi_env env = engine->env;
  napi_handle_scope scope;
  napi_value self, callback, count, error;
  if (napi_open_handle_scope(env, &scope) != napi_ok) return;
  napi_get_reference_value(env, engine->self, &self);
  napi_get_reference_value(env, engine->dispatch, &callback);
  napi_create_int32(env, engine->relay.event_count, &count);
  if (napi_make_callback(env, engine->context, self, callback, 1, &count, NULL) == napi_pending_exception) {
    napi_get_and_clear_last_exception(env, &error);
    napi_fatal_exception(env, error);
  }
  napi_close_handle_scope(env, scope);
}

// The relay's epoll set is nested in libuv's, so each wake-up costs two extra system calls. Under steady traffic this
// loop waits on the relay's set directly, until a timer of `stay_ms` ends it. If no traffic comes in that time, it
// has only delayed the event loop, so more quick wake-ups are needed before the next stay.
static void on_ready(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  Engine *engine = poll->data;
  Relay *relay = &engine->relay;
  bool stays = engine->quick_wakeups >= engine->hot_after && relay_start_timer(relay, relay->tuning.stay_ms);
  uint64_t gap_ns;
  int timeout_ms = 0;
  do {
    relay_poll(relay, timeout_ms);
    gap_ns = relay->now_ns - engine->last_wakeup_ns;
    engine->last_wakeup_ns = relay->now_ns;
    if (relay->event_count) dispatch(engine);
    timeout_ms = -1;
  } while (relay->timer_runs && !engine->closing);

  bool quick = gap_ns < HOT_GAP_NS;
  engine->quick_wakeups = quick ? engine->quick_wakeups + 1 : 0;
  if (stays && quick) engine->hot_after = MAX(engine->hot_after / 2, HOT_WAKEUPS);
  else if (stays) engine->hot_after = MIN(engine->hot_after * 2, MAX_BACKOFF);
}

static void on_closed(uv_handle_t *handle) {
  Engine *engine = handle->data;
  napi_remove_async_cleanup_hook(engine->cleanup);
  free(engine);
}

static void shut_down(Engine *engine) {
  if (engine->closing) return;
  engine->closing = true;
  uv_close((uv_handle_t *)&engine->poll, on_closed);
  relay_close(&engine->relay);
  napi_async_destroy(engine->env, engine->context);
  napi_delete_reference(engine->env, engine->self);
  napi_delete_reference(engine->env, engine->dispatch);
  napi_delete_reference(engine->env, engine->events);
}

static void on_teardown(napi_async_cleanup_hook_handle handle, void *engine) {
  (void)handle;
  shut_down(engine);
}

static bool refuse(napi_env env, const char *message) {
  napi_throw_type_error(env, NULL, message);
  return false;
}

// A method's data is `cell`, a pointer to its engine. Closing sets that to NULL, so that later calls throw.
bool engine_call(napi_env env, napi_callback_info info, Call *call) {
  size_t count = MAX_ARGS;
  if (napi_get_cb_info(env, info, &count, call->arg, NULL, (void **)&call->cell) != napi_ok) return false;
  call->engine = *call->cell;
  return call->engine || refuse(env, "the engine is closed");
}

bool link_call(napi_env env, napi_callback_info info, Call *call) {
  if (!engine_call(env, info, call)) return false;
  call->link = relay_find_link(&call->engine->relay, int_of(env, call->arg[0]));
  return call->link || refuse(env, "no such link");
}

static napi_value js_close(napi_env env, napi_callback_info info) {
  Call call;
  if (!engine_call(env, info, &call)) return NULL;
  *call.cell = NULL;
  shut_down(call.engine);
  return NULL;
}

static bool read_tuning(napi_env env, napi_value object, Tuning *tuning) {
  const struct {
    const char *name;
    int *value;
  } fields[] = {
      {"copyBytes", &tuning->copy_bytes},
      {"bulkCopyBytes", &tuning->bulk_copy_bytes},
      {"flightBytes", &tuning->flight_bytes},
      {"turnBytes", &tuning->turn_bytes},
      {"unsentBytes", &tuning->unsent_bytes},
      {"usualBufferBytes", &tuning->usual_buffer_bytes},
      {"leastBufferBytes", &tuning->least_buffer_bytes},
      {"leastSendBytes", &tuning->least_send_bytes},
      {"freePart", &tuning->free_part},
      {"crowdPart", &tuning->crowd_part},
      {"unreadBytes", &tuning->unread_bytes},
      {"leastPeriodMs", &tuning->least_period_ms},
      {"spareMs", &tuning->spare_ms},
      {"alarmBytes", &tuning->alarm_bytes},
      {"linkBytes", &tuning->link_bytes},
      {"pipeBytes", &tuning->pipe_bytes},
      {"leastPipeBytes", &tuning->least_pipe_bytes},
      {"pipes", &tuning->pipes},
      {"pipeWaitMs", &tuning->pipe_wait_ms},
      {"keepaliveIdleS", &tuning->keepalive_idle_s},
      {"keepaliveIntervalS", &tuning->keepalive_interval_s},
      {"keepaliveCount", &tuning->keepalive_count},
      {"stayMs", &tuning->stay_ms},
  };
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
    napi_value value;
    if (napi_get_named_property(env, object, fields[i].name, &value) != napi_ok) return false;
    if ((*fields[i].value = int_of(env, value)) < 0) return false;
  }
  return tuning->pipes <= MAX_PIPES && tuning->least_pipe_bytes > 0 && tuning->free_part > 0 &&
         tuning->bulk_copy_bytes >= tuning->copy_bytes;
}

static void free_cell(napi_env env, void *cell, void *hint) {
  (void)env, (void)hint;
  free(cell);
}

static napi_value wrap(napi_env env, Engine *engine, Engine **cell) {
#define METHOD(name) {#name, NULL, js_##name, NULL, NULL, NULL, napi_default, cell},
  const napi_property_descriptor methods[] = {RELAY_METHODS(METHOD) HANDOVER_METHODS(METHOD) METHOD(close)};
  napi_value self;
  *cell = engine;
  napi_create_object(env, &self);
  napi_define_properties(env, self, sizeof methods / sizeof *methods, methods);
  napi_add_finalizer(env, self, cell, free_cell, NULL, NULL);
  return self;
}

static int start(napi_env env, Engine *engine, const napi_value *arg) {
  uv_loop_t *loop;
  engine->relay.events = array_of(env, arg[1], napi_int32_array, &(size_t){MAX_EVENTS * EVENT_INTS});
  if (!engine->relay.events || !read_tuning(env, arg[0], &engine->relay.tuning)) return -EINVAL;
  if (napi_get_uv_event_loop(env, &loop) != napi_ok) return -EINVAL;
  int error = relay_open(&engine->relay);
  if (error) return error;
  error = uv_poll_init(loop, &engine->poll, engine->relay.epoll);
  if (error) {
    relay_close(&engine->relay);
    return error;
  }
  engine->env = env;
  engine->hot_after = HOT_WAKEUPS;
  engine->poll.data = engine;
  uv_poll_start(&engine->poll, UV_READABLE, on_ready);
  return 0;
}

static napi_value js_open(napi_env env, napi_callback_info info) {
  size_t count = 3;
  napi_value arg[3], name;
  if (napi_get_cb_info(env, info, &count, arg, NULL, NULL) != napi_ok) return NULL;
  Engine *engine = calloc(1, sizeof *engine), **cell = malloc(sizeof *cell);
  int error = engine && cell ? start(env, engine, arg) : -ENOMEM;
  if (error) {
    free(engine);
    free(cell);
    return number(env, error);
  }
  napi_value self = wrap(env, engine, cell);
  napi_create_reference(env, self, 1, &engine->self);
  napi_create_reference(env, arg[1], 1, &engine->events);
  napi_create_reference(env, arg[2], 1, &engine->dispatch);
  napi_create_string_latin1(env, "apilb.splice", NAPI_AUTO_LENGTH, &name);
  napi_async_init(env, self, name, &engine->context);
  napi_add_async_cleanup_hook(env, on_teardown, engine, &engine->cleanup);
  return self;
}

// Node can read and write a netlink socket, but can't open one.
static napi_value js_openNetlink(napi_env env, napi_callback_info info) {
  size_t count = 1;
  napi_value protocol;
  if (napi_get_cb_info(env, info, &count, &protocol, NULL, NULL) != napi_ok) return NULL;
  int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, int_of(env, protocol));
  return number(env, fd < 0 ? -errno : fd);
}

NAPI_MODULE_INIT() {
  const napi_property_descriptor functions[] = {
      {.utf8name = "open", .method = js_open},
      {.utf8name = "sendDatagram", .method = js_sendDatagram},
      {.utf8name = "openNetlink", .method = js_openNetlink},
  };
  napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
  napi_set_named_property(env, exports, "eventQueueLength", number(env, MAX_EVENTS * EVENT_INTS));
  return exports;
}
