/*
 * Tells which key patterns match no key, from one scan of the server. A scan for one pattern reads
 * all keys too, so a scan for each of many new tables would take quadratic time.
 *
 * A key's signature is the part that the template fixes for all keys of a table: under
 * "{schema}.{table}:{key}" everything up to the first colon. The census is a bit set of the hashed
 * signatures, so it can only err towards "may have keys".
 */
#ifndef PGCDC_TARGET_KV_KEY_CENSUS_H
#define PGCDC_TARGET_KV_KEY_CENSUS_H

#include "base/error.h"
#include "target/kv/adapter.h"

struct key_census;

/* Returns a census of the server of `adapter`, which it borrows. It scans on demand. */
struct key_census *key_census_new(struct kv_adapter *adapter);
void key_census_free(struct key_census *census);

/* Returns the signature of `keyspace`, a part of its name. Those that share a key have the same. */
struct span key_census_get_signature(const struct key_census *census,
                                     const struct keyspace *keyspace);
/* Sets *is_empty if a recent scan has found no key of `keyspace`. False means unknown. */
bool key_census_check_empty(struct key_census *census, const struct keyspace *keyspace,
                            bool *is_empty, struct error *err);

#endif
