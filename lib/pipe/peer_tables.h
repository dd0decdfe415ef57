/* A producer's copy of the tables that one sink has reported. */
#ifndef PGCDC_PIPE_PEER_TABLES_H
#define PGCDC_PIPE_PEER_TABLES_H

#include "base/map.h"
#include "model/channel_message.h"

/* A zeroed one is empty. */
struct peer_tables {
    struct sink_table *items; /* each is a shallow copy of its entry in `entries` */
    size_t count;
    size_t item_capacity;
    struct peer_table_entry **entries;
    size_t entry_capacity;
    struct map entries_by_oid; /* the first entry with each oid */
};

/* Replaces all tables with copies of those in `list`. */
void peer_tables_replace(struct peer_tables *tables, struct sink_table_list list);
/* Replaces each table that has an oid in `changed`, and adds the others. Returns true if that may
 * require an action of the producer. */
bool peer_tables_merge(struct peer_tables *tables, struct sink_table_list changed);
/* Returns the tables. They are valid until the next change. */
struct sink_table_list peer_tables_get_list(const struct peer_tables *tables);
void peer_tables_release(struct peer_tables *tables);

#endif
