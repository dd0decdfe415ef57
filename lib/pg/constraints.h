/*
 * Reads the CHECK, foreign key and exclusion constraints of tables and domains, and the objects
 * that depend on tables. It acquires no locks.
 */
#ifndef PGCDC_PG_CONSTRAINTS_H
#define PGCDC_PG_CONSTRAINTS_H

#include "base/map.h"
#include "model/table_schema.h"
#include "pg/db.h"

/* An SQL expression for dependent_object.digest of the object `name` of the pg_class row c. */
#define SQL_DEPENDENT_DIGEST(kind, name)                                      \
    "('x' || encode(substr(sha256(convert_to(format('%s %s.%I %I', " kind "," \
    " c.relnamespace::regnamespace, c.relname, " name "), 'UTF8')), 1, 6), 'hex'))::bit(48)::int8"

/* Starts zeroed. Its members are private. */
struct constraint_catalog {
    struct map lists_by_owner;
    struct map dependents_by_table;
    struct arena arena;
    struct db_result *result;
};

/* Fills `catalog` for the tables and domains in `oid_array`, the text of an SQL array. */
bool constraint_catalog_read(struct constraint_catalog *catalog, struct db *db,
                             const char *oid_array, struct error *err);
/* Returns the constraints of the table or domain `oid`, ordered by name, and sets *count. They are
 * borrowed from `catalog`. */
const struct constraint *constraint_catalog_find(const struct constraint_catalog *catalog,
                                                 uint32_t oid, size_t *count);
/* Does the same for the objects that depend on the table `oid`. */
const struct dependent_object *
constraint_catalog_find_dependents(const struct constraint_catalog *catalog, uint32_t oid,
                                   size_t *count);
/* Frees the contents of `catalog`, and zeroes it. */
void constraint_catalog_release(struct constraint_catalog *catalog);

#endif
