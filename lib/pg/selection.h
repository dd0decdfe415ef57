/*
 * The tables that -t, -T and --schema select, by the patterns of base/table_pattern.h. Only root
 * tables are matched, never partitions.
 */
#ifndef PGCDC_PG_SELECTION_H
#define PGCDC_PG_SELECTION_H

#include "base/map.h"
#include "model/event.h"
#include "pg/db.h"

/* The schema of a sink's own state, which no selection contains. */
#define STATE_SCHEMA "pgcdc"
/* The trigger with which pgcdc-cutover blocks writes, and the setting that exempts a session. */
#define WRITE_BLOCK_TRIGGER "pgcdc_write_block"
#define WRITE_BLOCK_EXEMPTION "pgcdc.bypass_write_block"

/* A zeroed struct selects every table. SELECTION_OPTIONS() fills the three lists. */
struct selection {
    struct text_list tables;
    struct text_list excluded;
    struct text_list schemas;
    struct selection_pattern *patterns;
    size_t pattern_count;
    bool is_bound;                  /* selection_bind() has filled the following members */
    struct map search_path_schemas; /* the schemas of the role's search_path */
    struct map invisible_tables;    /* those for which pg_table_is_visible() is false */
};

/* `schema_letter` is 'n', or 0 in a program where -n is another option. */
#define SELECTION_OPTIONS(s, schema_letter)                                            \
    OPT_LIST('t', "table", "PATTERN", &(s)->tables, "only these tables (repeatable)"), \
        OPT_LIST('T', "exclude-table", "PATTERN", &(s)->excluded, "not these tables"), \
        OPT_LIST(schema_letter, "schema", "PATTERN", &(s)->schemas,                    \
                 "only tables in these schemas")

/* Compiles the patterns; call it before any other function. An invalid one is STATUS_LOCAL. */
bool selection_compile(struct selection *selection, struct error *err);
/*
 * Restricts the patterns without a schema, which so far match in any schema, to the tables that the
 * role's search_path finds, as in pg_dump. A -t or --schema that matches no table of the database
 * is STATUS_LOCAL. Call it outside a transaction.
 */
bool selection_bind(struct selection *selection, struct db *db, struct error *err);
/* Frees the compiled patterns, and zeroes `selection`. */
void selection_release(struct selection *selection);

/* Returns true if the table is selected. A NULL `selection` selects every table. */
bool selection_matches(const struct selection *selection, const char *nspname, const char *relname);
/*
 * If each -t is a plain name, appends " AND" and a condition on pg_class c that holds for the
 * selected tables, and that an index can evaluate. `selection` may be NULL.
 */
void selection_add_name_condition(const struct selection *selection, struct buf *sql);
/* Returns true if a -T pattern matches the table. */
bool selection_excludes(const struct selection *selection, const char *nspname,
                        const char *relname);
/* Returns true if `selection` is NULL or has no pattern. */
bool selection_is_unrestricted(const struct selection *selection);

/* Fails with STATUS_LOCAL unless each -t matches one of `tables`, the tables of `publication`. */
bool selection_check_published(const struct selection *selection, struct table_identity_list tables,
                               const char *publication, struct error *err);

#endif
