/* --map: the names of the source's tables on the target. */
#ifndef PGCDC_APPLY_NAME_MAPPING_H
#define PGCDC_APPLY_NAME_MAPPING_H

#include "base/cli.h"

/* The name of a table or sequence on the target. Zeroed is unset. */
struct table_name {
    char *nspname;
    char *relname;
};

/* Frees both strings of a name that owns them, and zeroes it. */
void table_name_release(struct table_name *name);
/* Returns true if both names are equal, or both are unset. */
bool table_name_equal(struct table_name a, struct table_name b);

/* A zeroed mapping renames nothing. */
struct name_mapping {
    struct name_mapping_rule *rules;
    size_t count;
};

/*
 * Parses `rules`, each SCHEMA=SCHEMA, SCHEMA.TABLE=SCHEMA.TABLE or SCHEMA.TABLE=TABLE, with names
 * as in SQL. Release `mapping` even after a failure.
 */
bool name_mapping_parse(struct name_mapping *mapping, struct text_list rules, struct error *err);
void name_mapping_release(struct name_mapping *mapping);
/* Returns a table's name on the target, which the caller releases. A table's rule has priority. */
struct table_name name_mapping_map_table(const struct name_mapping *mapping,
                                         const char *schema_name, const char *table_name);

#endif
