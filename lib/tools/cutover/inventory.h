/* The tables, materialized views and large objects of a database. */
#ifndef PGCDC_TOOLS_CUTOVER_INVENTORY_H
#define PGCDC_TOOLS_CUTOVER_INVENTORY_H

#include "pg/selection.h"

enum inventory_kind { INVENTORY_TABLE, INVENTORY_PARTITIONED_TABLE, INVENTORY_MATERIALIZED_VIEW };

struct inventory_relation {
    uint32_t oid;
    enum inventory_kind kind;
    const char *name;      /* qualified, and quoted as in SQL */
    const char *root_name; /* likewise; equals `name` unless it is a partition */
    const char *signature; /* changes with DDL that can change its rows without row events */
    const char *columns;   /* of an unlogged table: the quoted names of those that COPY writes */
    int64_t size;          /* of an unlogged table, in bytes */
    bool is_unlogged;      /* and not a partition */
    bool is_populated;
    bool is_owned;
    bool has_write_block;
    bool has_other_triggers; /* including those of foreign keys */
    bool is_excluded;        /* it does not take part in the cutover */
};

/* Starts zeroed. A materialized view follows those that it reads. */
struct inventory {
    struct inventory_relation *relations;
    size_t count;
    int64_t large_object_count;
    int64_t large_object_size;
    struct map relations_by_name; /* private */
    struct db_result *result;     /* private */
};

/* Replaces `inventory`, and excludes the relations that `selection`, which may be NULL, does. */
bool inventory_read(struct inventory *inventory, struct db *db, const struct selection *selection,
                    struct error *err);
/* Excludes each relation whose root table is missing from `source`, or is excluded there. */
void inventory_restrict(struct inventory *inventory, const struct inventory *source);
/* Returns the relation with this quoted name, or NULL. */
const struct inventory_relation *inventory_find(const struct inventory *inventory,
                                                const char *name);
/* Frees the contents of `inventory`, and zeroes it. */
void inventory_release(struct inventory *inventory);

/* Reads a hash that changes with any DDL on a table, except on those of the schema pgcdc. */
bool inventory_read_fingerprint(struct db *db, int64_t *fingerprint, struct error *err);

/* Returns true if `relation` is a table that takes part in the cutover. */
static inline bool inventory_is_included_table(const struct inventory_relation *relation)
{
    return !relation->is_excluded && relation->kind != INVENTORY_MATERIALIZED_VIEW;
}

/* Returns true if `relation` is a table that the cutover copies, because no slot has its rows. */
static inline bool inventory_is_copied_table(const struct inventory_relation *relation)
{
    return !relation->is_excluded && relation->kind == INVENTORY_TABLE && relation->is_unlogged;
}

/* Returns true if `relation` is a materialized view that the cutover refreshes. */
static inline bool inventory_is_refreshed_view(const struct inventory_relation *relation)
{
    return !relation->is_excluded && relation->kind == INVENTORY_MATERIALIZED_VIEW &&
           relation->is_populated;
}

#endif
