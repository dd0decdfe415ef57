/*
 * Creates and alters the target's enums, composites, ranges, domains and extensions from their
 * descriptions. Each name from the input is quoted or looked up, and never becomes SQL.
 */
#ifndef PGCDC_TARGET_POSTGRES_USER_TYPES_H
#define PGCDC_TARGET_POSTGRES_USER_TYPES_H

#include "target/postgres/dialect.h"

/* Adds a prerequisite that creates the schema `nspname`, if the target lacks it. */
bool user_types_render_schema(struct db *db, const char *nspname, struct ddl_script *script,
                              struct error *err);
/* Adds the prerequisites that create the enum nspname.name, or add the `labels` that it lacks. */
bool user_types_render_enum(struct db *db, const char *nspname, const char *name,
                            struct text_list labels, struct ddl_script *script, struct error *err);

/* Creates those types of `column`, a column of the request's schema, that the target lacks. */
bool user_types_create(struct postgres_ddl_context *context,
                       const struct migration_request *request, const struct column *column,
                       struct error *err);
/* Alters the target's types as the source's have changed since the request's previous schema. */
bool user_types_migrate(struct postgres_ddl_context *context,
                        const struct migration_request *request, struct error *err);
/*
 * Returns true if the target may have rejected `change` with `err` because the source has altered a
 * type since the table's schema was read. ALTER TYPE causes no Relation message, so the rows that
 * follow it can precede the next `schema` event.
 */
bool user_types_may_be_outdated(const struct row_change *change, const struct error *err);

#endif
