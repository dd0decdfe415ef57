/* Reads tables from the target's system catalog. */
#ifndef PGCDC_TARGET_POSTGRES_TARGET_CATALOG_H
#define PGCDC_TARGET_POSTGRES_TARGET_CATALOG_H

#include "apply/row_change.h"
#include "pg/db.h"
#include "target/sql/table_definition.h"

/* An SQL expression that changes with the oid of the table `oid`, and with any column's type. */
#define SQL_TYPE_SIGNATURE(oid)                                                         \
    "(" oid "::text || ARRAY(SELECT ARRAY[atttypid::int8, atttypmod] FROM pg_attribute" \
    " WHERE attrelid = " oid " AND attnum > 0 ORDER BY attnum)::text)"

/* Starts a query with tree(oid): the table c and its partitions. It acquires no locks. */
#define SQL_PARTITION_TREE                                                              \
    "WITH RECURSIVE tree(oid) AS (SELECT c.oid UNION ALL SELECT i.inhrelid FROM tree,"  \
    " LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid OFFSET 0) i" \
    " WHERE c.relkind = 'p') "

/* An SQL expression that changes with the type signature of table c, and with its partitions. */
#define SQL_FINGERPRINT                          \
    "hashtextextended(" SQL_TYPE_SIGNATURE(      \
        "c.oid") " || ARRAY(" SQL_PARTITION_TREE \
                 "SELECT oid FROM tree ORDER BY oid)::text, 0)::text"

/* An SQL expression for the oid of the table $2 in schema $1, or else for the oid $3. */
#define SQL_TABLE_OID                                                   \
    "coalesce((SELECT oid FROM pg_class WHERE relname = $2::text::name" \
    " AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1::text::name)), $3)"

/* A type with its domains resolved. */
struct base_type {
    uint32_t oid;
    int32_t typmod; /* -1 for none */
};

/* A column of a target's table, with the details that its column_definition lacks. */
struct target_attribute {
    const struct column_definition *definition; /* whose `id` is the attnum */
    char *quoted_name;
    struct base_type base_type;
    char *base; /* the name of the base type, without its modifier */
    /* These are NULL or false for a built-in base type. */
    char *user_base;         /* the name of the base type, with its modifier */
    char *equality_operator; /* the = operator of an extension's type */
    char *enum_nspname;      /* if the base type is an enum or an array of one */
    char *enum_name;
    bool is_nested; /* the base type has fields, bounds, or elements of a domain */

    bool is_array;
    bool is_identity_always; /* GENERATED ALWAYS AS IDENTITY */
};

/* A leaf partition of a target's table. */
struct target_partition {
    uint32_t oid;
    char *name; /* quoted and qualified */
    char *relname;
    enum target_identity replica_identity;
};

/* A relation in the target's catalog. It owns its members. */
struct target_relation {
    struct table_definition definition;  /* first, so that a pointer to it converts back */
    struct target_attribute *attributes; /* for each column of `definition` */
    struct target_partition *partitions;
    size_t partition_count;
    uint32_t oid;
    char *name;           /* quoted and qualified */
    char *type_signature; /* SQL_TYPE_SIGNATURE */
    char *fingerprint;    /* SQL_FINGERPRINT */
    bool is_table;        /* an ordinary or a partitioned table */
    bool is_partition;

    /* These cover the triggers and rules that fire in this session, also those of partitions. */
    bool has_triggers;      /* any, including those of foreign keys */
    bool has_user_triggers; /* any that a user defined */
    char *default_trigger;  /* describes one of those that is not enabled as REPLICA or ALWAYS */
};

/* Frees `relation`, which may be NULL. */
void target_relation_free(struct target_relation *relation);
/* These return the matching column of `relation`, or NULL. */
const struct target_attribute *
target_relation_find_by_attnum(const struct target_relation *relation, int attnum);
const struct target_attribute *target_relation_find_by_name(const struct target_relation *relation,
                                                            const char *name);
/* Returns "ONLY ", unless the table is partitioned: inheritance children are other tables. */
const char *target_relation_get_only_keyword(const struct target_relation *relation);

struct target_catalog;

/* Returns a reader of the catalog of `db`, which it borrows. */
struct target_catalog *target_catalog_new(struct db *db);
void target_catalog_free(struct target_catalog *catalog);

/*
 * Replaces *relation with the relation `name`; if that does not exist, with the one that has
 * `fallback_oid`, or else with NULL.
 */
bool target_catalog_read_relation(struct target_catalog *catalog, struct table_name name,
                                  uint32_t fallback_oid, struct target_relation **relation,
                                  struct error *err);

/* Returns true if `table` has the name on the target that its stored state records. */
bool target_table_has_stored_name(const struct target_table *table);

/* A relation in the catalog's cache. It is valid until the cache is cleared. */
struct cached_relation {
    const char *owner; /* the id of the feed that claimed it, or NULL */
    const struct db_result *result;
    int row;
};

/*
 * Sets *cached to the cached relation of `table`, or to NULL. To save round trips in a feed with
 * many tables, the cache reads unchanged tables in blocks.
 */
bool target_catalog_find_cached(struct target_catalog *catalog, const char *feed_id,
                                const struct target_table *table,
                                const struct cached_relation **cached, struct error *err);
/* Returns the contents of `cached`, which the caller frees. */
struct target_relation *target_catalog_copy_cached(struct target_catalog *catalog,
                                                   const struct cached_relation *cached);
/* Discards the cached relations. */
void target_catalog_clear_cache(struct target_catalog *catalog);
/* Discards the cached relations if they were read more than a few seconds ago. */
void target_catalog_expire_cache(struct target_catalog *catalog);

#endif
