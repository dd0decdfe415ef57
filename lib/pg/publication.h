/*
 * Creates, changes and drops publications, on an ordinary connection.
 *
 * A managed publication is one that pgcdc created. It does not publish via the partition root,
 * since the truncation of one partition would then send nothing. Its comment marks it as managed,
 * and lists the slots that read it. The comment's second line holds the recorded selection, which
 * version 1.0 did not write.
 */
#ifndef PGCDC_PG_PUBLICATION_H
#define PGCDC_PG_PUBLICATION_H

#include "pg/db.h"

/*
 * A borrowed list of table OIDs. A partitioned table stands for its present and future partitions.
 */
struct table_oids {
    const uint32_t *items;
    size_t count;
};

/* The properties of a publication. */
struct publication {
    bool exists;
    bool is_managed;
    bool has_all_tables;
    bool is_via_root;
    bool needs_identity; /* it publishes updates or deletes */
    bool has_all_actions;
    bool is_owned; /* by the current role */
    bool is_on_primary;
};

/* Reads the publication `name`. If it does not exist, succeeds and zeroes *publication. */
bool publication_read(struct db *db, const char *name, struct publication *publication,
                      struct error *err);
/* Calls publication_read(), and fails with STATUS_PERMANENT if the publication does not exist. */
bool publication_require(struct db *db, const char *name, struct publication *publication,
                         struct error *err);

/* Fails with STATUS_PERMANENT if the publication's publish option omits an operation. */
bool publication_check_operations(struct db *db, const char *name, struct error *err);

/* Sets *text to the recorded selection, which the caller frees, or to NULL if there is none. */
bool publication_read_selection(struct db *db, const char *name, char **text, struct error *err);
/* Replaces the recorded selection of a managed publication. */
bool publication_write_selection(struct db *db, const char *name, const char *selection,
                                 struct error *err);

/*
 * An SQL query: the tables in the array $1, and their partitions at every depth.
 * pg_partition_tree() would lock each of them.
 */
#define SQL_WITH_PARTITIONS                                                                        \
    "WITH RECURSIVE tree(oid) AS (SELECT unnest($1::oid[]) UNION SELECT inhrelid FROM tree"        \
    " JOIN pg_partitioned_table ON partrelid = tree.oid JOIN pg_inherits ON inhparent = tree.oid)" \
    " TABLE tree"

/* An SQL expression: pg_class c in pg_namespace n is an extension member or pg_repack's. */
#define SQL_IS_INTERNAL_TABLE                                                               \
    "(c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass"           \
    " AND refclassid = 'pg_extension'::regclass AND deptype = 'e') OR n.nspname = 'repack'" \
    " AND EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_repack'))"

/* Adds the OIDs of `tables` as the text of an SQL array. */
void table_oids_add_sql_array(struct buf *out, struct table_oids tables);

/*
 * Adds one ALTER TABLE statement for each of `tables`, or of their partitions, whose UPDATE and
 * DELETE would fail in the publication `name`. A NULL `name` stands for a new managed publication,
 * and NULL `tables` for every table of the database.
 */
bool publication_add_identity_sql(struct db *db, const char *name, const struct table_oids *tables,
                                  struct buf *sql, struct error *err);
/*
 * Fails with STATUS_PERMANENT, and with the statements as the hint, if
 * publication_add_identity_sql() would add any.
 */
bool publication_check_identity(struct db *db, const char *name, const struct table_oids *tables,
                                struct error *err);

/* A table without a usable replica identity. The strings are borrowed from its list. */
struct keyless_table {
    uint32_t oid;
    const char *name;    /* as regclass prints it */
    const char *fix_sql; /* the ALTER TABLE that gives it a replica identity */
};

/* Keyless tables, ordered by name. */
struct keyless_table_list {
    struct keyless_table *items;
    size_t count;
    struct db_result *result;
};

/*
 * Finds the tables that publication_add_identity_sql() would alter. Release `list` in either case.
 */
bool publication_find_keyless_tables(struct db *db, const char *name,
                                     const struct table_oids *tables,
                                     struct keyless_table_list *list, struct error *err);
/* Frees the contents of `list`, and zeroes it. */
void keyless_table_list_release(struct keyless_table_list *list);

/* Adds the statements that publication_create() runs. */
void publication_add_create_sql(const struct db *db, const char *name, const char *slot,
                                const char *selection, struct buf *sql);
/* Adds the statement that publication_add_tables() runs. */
bool publication_add_tables_sql(struct db *db, const char *name, struct table_oids tables,
                                struct buf *sql, struct error *err);
/* Creates an empty publication for `slot`, with the recorded selection `selection`. */
bool publication_create(struct db *db, const char *name, const char *slot, const char *selection,
                        struct error *err);
/* Adds tables without checking their replica identities. */
bool publication_add_tables(struct db *db, const char *name, struct table_oids tables,
                            struct error *err);
/* Removes `tables` from the publication `name`. */
bool publication_remove_tables(struct db *db, const char *name, struct table_oids tables,
                               struct error *err);
/* Drops the publication `name` if it exists. */
bool publication_drop(struct db *db, const char *name, struct error *err);

/*
 * An SQL expression: the slots that the comment of pg_publication p lists; null unless it is
 * managed.
 */
#define SQL_PUBLICATION_SLOTS                                                  \
    "string_to_array(substring(obj_description(p.oid, 'pg_publication') FROM " \
    "'^Created by pgcdc for slots: ([a-z0-9_ ]*)(?:\\n|$)'), ' ')"

/* Starts the comment's third line, in a publication that has replaced one FOR ALL TABLES. */
#define PREDECESSOR_MARK "Replaces: "

/*
 * An SQL expression: the PREDECESSOR_MARK line of pg_publication p as an oid[], or null. The
 * elements are the old publication, this one, and the last pg_publication_rel row from before the
 * replacement. The tables up to that row have been published without interruption, so they keep the
 * old membership.
 */
#define SQL_PUBLICATION_PREDECESSOR                                           \
    "string_to_array(substring(obj_description(p.oid, 'pg_publication') FROM" \
    " '\\n" PREDECESSOR_MARK "([0-9]{1,10} ' || p.oid || ' [0-9]{1,10})$'), ' ')::oid[]"

/* Adds `slot` to the comment of a managed publication. Does nothing for an unmanaged one. */
bool publication_register_slot(struct db *db, const char *name, const char *slot,
                               struct error *err);

#endif
