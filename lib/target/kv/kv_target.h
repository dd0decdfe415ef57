/* The apply engine's target for a key-value server. */
#ifndef PGCDC_TARGET_KV_KV_TARGET_H
#define PGCDC_TARGET_KV_KV_TARGET_H

#include "apply/options.h"
#include "target/kv/adapter.h"

/* Applies the input to the server of `adapter`, like sink_run(). */
bool kv_target_run(struct kv_adapter *adapter, const struct sink_options *options,
                   struct error *err);

#endif
