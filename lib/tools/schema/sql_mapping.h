/*
 * Applies --map to SQL text from the source's catalog, in which all names are schema-qualified.
 * Relations, functions and statistics are renamed. Types and the members of extensions keep their
 * schema, because pgcdc-apply resolves them by the source's names.
 */
#ifndef PGCDC_TOOLS_SCHEMA_SQL_MAPPING_H
#define PGCDC_TOOLS_SCHEMA_SQL_MAPPING_H

#include "base/map.h"
#include "pg/db.h"

/* A zeroed mapping renames nothing. */
struct sql_mapping {
    struct map names;                  /* by the source's unquoted schema and name */
    struct map schemas;                /* the quoted names of whole schemas that are renamed */
    struct map quoted_names;           /* a cache of quote_ident() */
    struct text_list required_schemas; /* on the target; may have duplicates of the source's */
    size_t required_schema_capacity;
    struct arena arena;
};

/* Resolves `rules`, the values of --map, against the objects of `source`. */
bool sql_mapping_read(struct sql_mapping *mapping, struct db *source, struct text_list rules,
                      struct error *err);
/* Frees the contents of `mapping`, and zeroes it. */
void sql_mapping_release(struct sql_mapping *mapping);

/*
 * Adds `sql` with the target's names to `out`. If `is_query` is set, a renamed table in a FROM
 * clause gets its former name as an alias, since column references use it.
 */
void sql_mapping_rewrite(const struct sql_mapping *mapping, const char *sql, bool is_query,
                         struct buf *out);
/* Returns the target's name of a schema. Both names are quoted, and the result is borrowed. */
const char *sql_mapping_map_schema(const struct sql_mapping *mapping, const char *schema_name);

#endif
