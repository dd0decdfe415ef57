/*
 * The relations that pgoutput has described, each with the schema of its rows in the output. The
 * cache writes a table's `schema` event before the first change that needs it.
 */
#ifndef PGCDC_CAPTURE_STREAM_RELATION_CACHE_H
#define PGCDC_CAPTURE_STREAM_RELATION_CACHE_H

#include "capture/stream/catalog_cache.h"
#include "capture/stream/schema_builder.h"

/* A table name in the output, which all partitions of a table share. */
struct output_table {
    struct output_table *next;
    char *nspname;
    char *relname;
    struct table_schema *schema; /* of the `schema` event that is in effect; NULL if none is */
    int64_t change_count;        /* for the message handler: in the current transaction */
};

/* A table or partition that changes come from. Callers only read it. */
struct relation {
    struct relation *next;
    struct relation_message message; /* the last one */
    bool has_new_message;            /* it has not been compared with the catalog yet */
    uint64_t cache_generation;       /* when the following members were computed */
    int64_t checkpoint_serial;       /* of the checkpoint that follows its last change */
    bool is_selected;

    /* These are valid only if it is selected. */
    struct output_table *output_table;
    struct table_schema *schema;
    struct writer_table *writer_table;
    char *partition_name; /* as in source.partition; NULL unless it is a leaf */
    bool is_via_root;     /* it is a partitioned table, under which its leaves are published */
    int *schema_indexes;  /* for each column of a tuple, its index in `schema` */
    bool *is_in_identity; /* for each column of `schema` */
    struct enum_labels enum_labels;
};

struct relation_cache;

/* Returns an empty cache, which borrows its arguments. */
struct relation_cache *relation_cache_new(const struct selection *selection, struct source *source,
                                          struct catalog_cache *catalog_cache,
                                          struct writer *writer, struct event_output *output);
void relation_cache_free(struct relation_cache *cache);

/* Stores a Type message for the Relation message that follows it. */
bool relation_cache_add_type(struct relation_cache *cache, const struct pgoutput_message *message,
                             struct error *err);
/* Stores a Relation message. */
bool relation_cache_add_relation(struct relation_cache *cache,
                                 const struct pgoutput_message *message, struct error *err);

/*
 * Returns the relation `oid` for a change in the transaction of `change`, and first writes its
 * `schema` event if that is not in effect. Returns NULL on failure.
 */
struct relation *relation_cache_prepare_change(struct relation_cache *cache, uint32_t oid,
                                               const struct change_source *change,
                                               struct error *err);
/* Does the same for a TRUNCATE, and marks the `schema` event if a sink needs to know about it. */
struct relation *relation_cache_prepare_truncate(struct relation_cache *cache, uint32_t oid,
                                                 const struct change_source *change,
                                                 struct error *err);
/* Writes a new `schema` event if `row`, in schema order, has a new or renamed enum label. */
bool relation_cache_check_enum_labels(struct relation_cache *cache, struct relation *relation,
                                      const struct cell *row, const struct change_source *change,
                                      struct error *err);

/* Records that no `schema` event is in effect any more, so that each is written again. */
void relation_cache_invalidate_all(struct relation_cache *cache);
/* Records that another module has written `schema`, which replaces that table's event. */
void relation_cache_invalidate_table(struct relation_cache *cache,
                                     const struct table_schema *schema);

/* Returns true if a relation has had a type that cannot be read in the binary format. */
bool relation_cache_needs_text_format(const struct relation_cache *cache);
/* Returns true if every selected table, and every relation so far, can be read in binary format. */
bool relation_cache_can_use_binary_format(const struct relation_cache *cache);
/* Returns true if MAX_TABLES_PER_CHECKPOINT relations have changed since the last checkpoint. */
bool relation_cache_needs_checkpoint(const struct relation_cache *cache);

#endif
