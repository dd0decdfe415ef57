/* What a sink knows about the leaf partitions of one table, beyond its catalog. No I/O. */
#ifndef PGCDC_STATE_TABLE_PARTITIONS_H
#define PGCDC_STATE_TABLE_PARTITIONS_H

#include "base/lsn.h"
#include "model/table_schema.h"
#include "types/value.h"

/* What follows when the rows of one leaf are in doubt. */
enum leaf_policy {
    LEAF_POLICY_COPY_TABLE,
    LEAF_POLICY_COPY_LEAF, /* if its bounds are evaluable */
    LEAF_POLICY_LOG,       /* the same as the first, but rows that ATTACH brings are not needed */
};

struct leaf_record {
    uint32_t oid;
    char *name;  /* SCHEMA.TABLE, as in source.partition; NULL if unknown */
    char *bound; /* of a former leaf; NULL if unknown */
    lsn_t lsn;   /* depends on the list */
};

/* It owns its records and their strings. A zeroed list is empty. */
struct leaf_list {
    struct leaf_record *items;
    size_t count;
    size_t capacity;
};

struct table_partitions {
    /* Dropped, detached or unpublished by `lsn`, which is LSN_NONE if pgcdc 1.0.0 stored it. */
    struct leaf_list former;
    /* Created by `lsn`, in a table with a default partition, which held their rows until then. */
    struct leaf_list recent;
    struct leaf_list stale; /* they need a new copy, and their changes are skipped */
    char *stale_reason;     /* of the first of them; completes "table T ..." */
};

/* Frees the members of `partitions`, and zeroes it. */
void table_partitions_release(struct table_partitions *partitions);

/* Appends a record with copies of the strings, which may be NULL. */
void leaf_list_add(struct leaf_list *list, uint32_t oid, const char *name, const char *bound,
                   lsn_t lsn);
/* Removes the record at `index`. The last record moves there. */
void leaf_list_remove(struct leaf_list *list, size_t index);
/* Returns the first record with this oid, or NULL. */
struct leaf_record *leaf_list_find(const struct leaf_list *list, uint32_t oid);
/* Returns true if `partition`, the member of a change, is the name of a record. */
bool leaf_list_has_name(const struct leaf_list *list, struct value partition);
/* Frees the records of `list`. */
void leaf_list_release(struct leaf_list *list);

/* Returns the name of `leaf` as in source.partition, for free(); NULL if it has none. */
char *table_storage_format_name(const struct table_storage *leaf);

#endif
