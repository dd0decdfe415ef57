/* Reads the descriptions of types that are not built in. Private to lib/pg. */
#ifndef PGCDC_PG_USER_TYPES_H
#define PGCDC_PG_USER_TYPES_H

#include "model/table_schema.h"
#include "pg/db.h"

/* The result of one read. It is reference-counted. */
struct user_type_catalog;

/* Describes the types in `oid_array`, the text of an SQL array. Returns NULL on failure. */
struct user_type_catalog *user_type_catalog_read(struct db *db, const char *oid_array,
                                                 struct error *err);
/* Returns column.user_types for the type `oid`, and sets *count. They belong to `catalog`. */
const struct user_type *user_type_catalog_find(const struct user_type_catalog *catalog,
                                               uint32_t oid, size_t *count);
/* Adds a reference to `catalog`, and returns it. */
struct user_type_catalog *user_type_catalog_ref(struct user_type_catalog *catalog);
/* Drops a reference, and frees `catalog` with the last one. Accepts NULL. */
void user_type_catalog_unref(struct user_type_catalog *catalog);

#endif
