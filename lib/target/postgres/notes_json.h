/* The PostgreSQL target's notes in a table state: the target's table as pgcdc last saw it. */
#ifndef PGCDC_TARGET_POSTGRES_NOTES_JSON_H
#define PGCDC_TARGET_POSTGRES_NOTES_JSON_H

#include "base/arena.h"
#include "target/postgres/target_catalog.h"

enum {
    NOTED_ATTNUM_OMITTED = -1, /* a user has dropped the column on the target before the source */
    NOTED_SOURCE_OID_UNKNOWN = -1,
};

/* Where the target stores one of the source's columns. */
struct noted_column {
    const char *name; /* on the source */
    int attnum;       /* on the target; may be NOTED_ATTNUM_OMITTED, or 0 if it is missing */
    const char *type; /* on the target; NULL if it is unknown */
    struct base_type base_type;
    const char *deferred_type; /* the type that it has yet to get: see deferred_types.h; or NULL */
};

/* A leaf partition on the target. */
struct noted_partition {
    const char *name; /* quoted and qualified */
    uint32_t oid;
    /* The source's leaf whose rows it stores; 0 if there is none, or NOTED_SOURCE_OID_UNKNOWN. */
    int64_t source_oid;
};

/* It owns its arrays. Its strings are borrowed, from `document` until they are replaced. */
struct table_notes {
    enum metadata_kind metadata_kind;
    bool is_created_by_pgcdc;
    uint32_t oid; /* 0 if the table has never been opened */
    const char *name;
    const char *fingerprint;
    /* The oids of pgcdc.holdings and its primary key. They show whether it has been restored. */
    uint32_t state_table_oid;
    uint32_t state_key_oid;
    struct noted_column *columns;
    size_t column_count;
    bool is_partitioned;
    struct noted_partition *partitions;
    size_t partition_count;
    /* By this position the source had last dropped or detached a leaf that the target mirrors. */
    lsn_t leaf_removal_lsn;
    bool has_deferred_key; /* this and the next are as in struct deferred_key */
    bool resets_replica_identity;
    struct arena arena; /* for new strings that have no other owner */
    void *document;     /* private */
};

/* Initializes `notes` from `state`. Members that it does not record are zero. */
void table_notes_load(struct table_notes *notes, const struct table_state *state);
/* Stores `notes`, which were loaded from it, in `state`. Returns true if they have changed. */
bool table_notes_store(const struct table_notes *notes, struct table_state *state);
void table_notes_release(struct table_notes *notes);

/* Returns the target's attnum for the source's column `name`, or 0 if it is not noted. */
int table_notes_get_attnum(const struct table_notes *notes, const char *name);

#endif
