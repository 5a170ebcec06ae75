// The relay's methods, as JavaScript calls them.
#include "glue.h"

#include <errno.h>

enum { SAMPLE_DOUBLES = sizeof(Sample) / sizeof(double) };

int int_of(napi_env env, napi_value value) {
  int32_t result = -1;
  napi_get_value_int32(env, value, &result);
  return result;
}

napi_value number(napi_env env, double value) {
  napi_value result = NULL;
  napi_create_double(env, value, &result);
  return result;
}

void *array_of(napi_env env, napi_value value, napi_typedarray_type wanted, size_t *length) {
  napi_typedarray_type type;
  size_t least = *length;
  void *data;
  if (napi_get_typedarray_info(env, value, &type, length, &data, NULL, NULL) != napi_ok) return NULL;
  return type == wanted && *length >= least ? data : NULL;
}

double *meter_of(napi_env env, napi_value value) {
  return array_of(env, value, napi_float64_array, &(size_t){METER_LENGTH});
}

bool address_of(napi_env env, napi_value host, napi_value port, Address *address) {
  char text[HOST_CHARS];
  if (napi_get_value_string_latin1(env, host, text, sizeof text, NULL) != napi_ok) return false;
  int port_number = port ? int_of(env, port) : 0;
  return !uv_ip4_addr(text, port_number, &address->v4) || !uv_ip6_addr(text, port_number, &address->v6);
}

static napi_value endpoint(napi_env env, const Address *address) {
  char text[HOST_CHARS];
  napi_value result, host;
  if (uv_ip_name(&address->any, text, sizeof text)) return NULL;
  napi_create_object(env, &result);
  napi_create_string_latin1(env, text, NAPI_AUTO_LENGTH, &host);
  napi_set_named_property(env, result, "host", host);
  napi_set_named_property(env, result, "port", number(env, ntohs(address->v4.sin_port)));
  return result;
}

static napi_value local_endpoint(napi_env env, int fd) {
  Address address;
  socklen_t size = sizeof address;
  return getsockname(fd, &address.any, &size) ? NULL : endpoint(env, &address);
}

napi_value js_listen(napi_env env, napi_callback_info info) {
  Call call;
  Address address;
  if (!engine_call(env, info, &call)) return NULL;
  if (!address_of(env, call.arg[0], call.arg[1], &address)) return number(env, -EINVAL);
  bool ipv6_only = int_of(env, call.arg[2]) == 1, free_bind = int_of(env, call.arg[3]) == 1;
  return number(env, listener_open(&call.engine->relay, &address, ipv6_only, free_bind));
}

napi_value js_adoptListener(napi_env env, napi_callback_info info) {
  Call call;
  if (!engine_call(env, info, &call)) return NULL;
  return number(env, listener_adopt(&call.engine->relay, int_of(env, call.arg[0])));
}

napi_value js_setMode(napi_env env, napi_callback_info info) {
  Call call;
  if (!engine_call(env, info, &call)) return NULL;
  return number(env,
                listener_set_mode(&call.engine->relay, int_of(env, call.arg[0]), int_of(env, call.arg[1])));
}

napi_value js_ipv6Only(napi_env env, napi_callback_info info) {
  Call call;
  if (!engine_call(env, info, &call)) return NULL;
  return number(env, socket_get(int_of(env, call.arg[0]), IPPROTO_IPV6, IPV6_V6ONLY));
}

napi_value js_bound(napi_env env, napi_callback_info info) {
  Call call;
  return engine_call(env, info, &call) ? local_endpoint(env, int_of(env, call.arg[0])) : NULL;
}

napi_value js_disown(napi_env env, napi_callback_info info) {
  Call call;
  if (engine_call(env, info, &call)) relay_disown(&call.engine->relay, int_of(env, call.arg[0]));
  return NULL;
}

napi_value js_dial(napi_env env, napi_callback_info info) {
  Call call;
  Address target, source;
  if (!link_call(env, info, &call)) return NULL;
  double *meter = meter_of(env, call.arg[3]);
  if (!meter || !address_of(env, call.arg[1], call.arg[2], &target)) return number(env, -EINVAL);
  bool has_source = address_of(env, call.arg[4], NULL, &source);
  return number(env, link_dial(&call.engine->relay, call.link, &target, has_source ? &source : NULL, meter));
}

napi_value js_readClient(napi_env env, napi_callback_info info) {
  Call call;
  size_t size = 0;
  if (!link_call(env, info, &call)) return NULL;
  char *into = array_of(env, call.arg[1], napi_uint8_array, &size);
  if (!into) return number(env, -EINVAL);
  ssize_t got = recv(call.link->side[CLIENT].fd, into, size, int_of(env, call.arg[2]) == 1 ? MSG_PEEK : 0);
  return number(env, got < 0 ? -errno : got);
}

napi_value js_flight(napi_env env, napi_callback_info info) {
  Call call;
  napi_value result = NULL;
  if (!link_call(env, info, &call) || call.link->flight_lost) return NULL;
  napi_create_buffer_copy(env, call.link->flight_size, call.link->flight ? call.link->flight : "", NULL,
                          &result);
  return result;
}

napi_value js_commit(napi_env env, napi_callback_info info) {
  Call call;
  if (link_call(env, info, &call)) link_commit(&call.engine->relay, call.link);
  return NULL;
}

napi_value js_written(napi_env env, napi_callback_info info) {
  Call call;
  if (!link_call(env, info, &call)) return NULL;
  return number(env, (double)call.link->side[int_of(env, call.arg[1]) == BACKEND].written);
}

napi_value js_lastSpeaker(napi_env env, napi_callback_info info) {
  Call call;
  return link_call(env, info, &call) ? number(env, call.link->last_speaker) : NULL;
}

napi_value js_address(napi_env env, napi_callback_info info) {
  Call call;
  if (!link_call(env, info, &call)) return NULL;
  if (int_of(env, call.arg[1]) == CLIENT) return endpoint(env, &call.link->peer);
  return local_endpoint(env, call.link->side[BACKEND].fd);
}

napi_value js_release(napi_env env, napi_callback_info info) {
  Call call;
  if (link_call(env, info, &call)) link_close(&call.engine->relay, call.link, int_of(env, call.arg[1]));
  return NULL;
}

napi_value js_sample(napi_env env, napi_callback_info info) {
  Call call;
  size_t length = SAMPLE_DOUBLES;
  if (!link_call(env, info, &call)) return NULL;
  Sample *sample = array_of(env, call.arg[2], napi_float64_array, &length);
  relay_tick(&call.engine->relay);
  if (sample) flow_measure(&call.engine->relay, call.link, int_of(env, call.arg[1]) == BACKEND, sample);
  return NULL;
}

napi_value js_measure(napi_env env, napi_callback_info info) {
  Call call;
  size_t length = 0;
  if (!engine_call(env, info, &call)) return NULL;
  Sample *samples = array_of(env, call.arg[0], napi_float64_array, &length);
  size_t most = samples ? length / SAMPLE_DOUBLES : 0;
  return number(env, flows_measure(&call.engine->relay, samples, most));
}

napi_value js_setPool(napi_env env, napi_callback_info info) {
  Call call;
  int64_t bytes = 0;
  if (!engine_call(env, info, &call)) return NULL;
  Relay *relay = &call.engine->relay;
  napi_get_value_int64(env, call.arg[0], &bytes);
  relay_tick(relay);
  grants_set_pool(relay, bytes);
  return number(env, (double)relay->granted);
}
