// What the files that speak Node-API share. addon.ts describes each function that JavaScript sees.
#ifndef APILB_GLUE_H
#define APILB_GLUE_H

#include "relay.h"

#include <node_api.h>
#include <uv.h>

enum { MAX_ARGS = 5, HOST_CHARS = 64 };

typedef struct {
  Relay relay;
  napi_env env;
  napi_ref self, dispatch, events;
  napi_async_context context;
  napi_async_cleanup_hook_handle cleanup;
  uv_poll_t poll;
  uint64_t last_wakeup_ns;
  uint32_t quick_wakeups, hot_after;
  bool closing;
} Engine;

typedef struct {
  napi_value arg[MAX_ARGS];
  Engine *engine, **cell;
  Link *link;
} Call;

// These two throw when they return false. A link is named by the first argument.
bool engine_call(napi_env env, napi_callback_info info, Call *call);
bool link_call(napi_env env, napi_callback_info info, Call *call);

int int_of(napi_env env, napi_value value);
napi_value number(napi_env env, double value);
// NULL unless it is such an array, with `*length` elements or more. Sets `*length`.
void *array_of(napi_env env, napi_value value, napi_typedarray_type wanted, size_t *length);
double *meter_of(napi_env env, napi_value value);
bool address_of(napi_env env, napi_value host, napi_value port, Address *address);

#define RELAY_METHODS(X)                                                                                     \
  X(listen)                                                                                                  \
  X(adoptListener)                                                                                           \
  X(setMode) X(bound) X(ipv6Only) X(disown) X(dial) X(flight) X(commit) X(written) X(lastSpeaker) X(address) \
      X(release) X(sample) X(measure) X(setPool) X(readClient)
#define HANDOVER_METHODS(X)                                                                                  \
  X(freeze) X(adopt) X(thaw) X(openChannel) X(acceptChannel) X(peer) X(send) X(receive) X(duplicate)

#define DECLARE(name) napi_value js_##name(napi_env env, napi_callback_info info);
RELAY_METHODS(DECLARE)
HANDOVER_METHODS(DECLARE)
DECLARE(sendDatagram)

#endif
