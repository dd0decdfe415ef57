/* Converts the leaf records of a table state to and from members of its stored "extra" object. */
#ifndef PGCDC_STATE_TABLE_PARTITIONS_JSON_H
#define PGCDC_STATE_TABLE_PARTITIONS_JSON_H

#include "base/json_util.h"
#include "state/table_partitions.h"

/* Adds `list`, unless it is empty, to `extra` as the member `key`. `lsn_key` names the LSNs. */
void leaf_list_write_json(json_t *extra, const char *key, const char *lsn_key,
                          const struct leaf_list *list);
/* Appends the records of the member `key` to `list`, and removes that from `extra`. */
void leaf_list_consume_json(json_t *extra, const char *key, const char *lsn_key,
                            struct leaf_list *list);

/* Adds the members for `partitions` to `extra`. */
void table_partitions_write_json(const struct table_partitions *partitions, json_t *extra);
/* Fills the zeroed `partitions` from the members of `extra`, and removes them from it. */
void table_partitions_consume_json(struct table_partitions *partitions, json_t *extra);

#endif
