/* The state backend for a key in etcd. */
#ifndef PGCDC_APPLY_ETCD_STATE_BACKEND_H
#define PGCDC_APPLY_ETCD_STATE_BACKEND_H

#include "apply/etcd/options.h"
#include "apply/state_store.h"

/*
 * Returns the backend for the URL in `options`, or NULL. It renews its lease in the calling
 * thread's periodic callback, so every wait of that thread fails once the lease has expired.
 */
struct state_backend *etcd_state_open(const struct etcd_options *options, struct error *err);

#endif
