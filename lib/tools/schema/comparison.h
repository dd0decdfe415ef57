/* The catalogs of both databases, with the source's objects filtered and matched to the target's.
 */
#ifndef PGCDC_TOOLS_SCHEMA_COMPARISON_H
#define PGCDC_TOOLS_SCHEMA_COMPARISON_H

#include "tools/schema/compare.h"
#include "tools/schema/dump.h"
#include "tools/schema/records.h"

/* An SQL query: the OIDs of the tables that the publication $1 sends. It needs no privilege. */
#define SQL_PUBLISHED_OIDS                                                                \
    "SELECT c.oid FROM pg_publication_tables JOIN pg_namespace n ON nspname = schemaname" \
    " JOIN pg_class c ON relnamespace = n.oid AND relname = tablename WHERE pubname = $1"

/* Set the first three members, which are borrowed, and zero the rest. */
struct schema_comparison {
    struct db *source_db;
    struct db *target_db;
    const struct schema_scope *scope;
    struct schema_catalog source;
    struct schema_catalog target;
    struct schema_records records;
    struct schema_dump dump;
    char *source_id;
    bool quotes_all_identifiers;
};

/* Fails with STATUS_LOCAL if `scope` has an invalid --map or --exclude. */
bool schema_scope_validate(const struct schema_scope *scope, struct error *err);

/* Reads both catalogs, in place of earlier ones, and sets is_excluded and counterpart. */
bool schema_comparison_read(struct schema_comparison *comparison, struct error *err);
/* Frees what `comparison` owns. */
void schema_comparison_release(struct schema_comparison *comparison);

/* Returns true if the scope leaves out `object`, of either database, by its kind or name. */
bool schema_comparison_excludes_kind(const struct schema_comparison *comparison,
                                     const struct schema_object *object);
/*
 * Sets *is_equal if the source's `object` and its counterpart have equivalent definitions. A server
 * prints some expressions differently once it has parsed its own output, and so do other versions,
 * so the target prints both definitions if their texts differ.
 */
bool schema_comparison_compare_definitions(const struct schema_comparison *comparison,
                                           const struct schema_object *object, bool *is_equal,
                                           struct error *err);

#endif
