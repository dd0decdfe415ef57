/*
 * Resolves the source's types on the target, and compares types. A type name from the input is only
 * ever looked up, and never becomes SQL.
 */
#ifndef PGCDC_TARGET_POSTGRES_TYPES_H
#define PGCDC_TARGET_POSTGRES_TYPES_H

#include "target/postgres/target_catalog.h"

/* A source column's type as the target spells it. All is zero if the target lacks the type. */
struct resolved_type {
    const char *type; /* the base type, if the target lacks only the column's domain */
    const char *base; /* without domain and modifier */
    uint32_t base_oid;
    bool lacks_domain; /* the column has a domain, and the target no type of that name */
};

/* A zeroed list is not resolved yet. */
struct resolved_type_list {
    struct resolved_type *items; /* for each column of the schema */
    struct db_result *result;    /* holds the strings */
};

/* Fills `list` for the columns of `schema`, unless it is filled already. */
bool types_resolve(struct db *db, const struct table_schema *schema,
                   struct resolved_type_list *list, struct error *err);
/* Frees the contents of `list`, and zeroes it. */
void resolved_type_list_release(struct resolved_type_list *list);

/* Returns true if the type `to` is known to store every value of the type `from` exactly. */
bool types_is_lossless(struct base_type from, struct base_type to);
/*
 * Returns true if `target` has the type of `source`, a column of `schema`, or a wider one. Types
 * with fields are compared by name only.
 */
bool types_can_store_column(const struct table_schema *schema, const struct column *source,
                            const struct target_attribute *target);
/* Returns true if the values of `source` must be checked before they are stored in `target`. */
bool types_need_value_check(const struct table_schema *schema, const struct column *source,
                            const struct target_attribute *target);

/* Returns true if the type name `type` is `element`, or an array of it. */
bool types_has_element(const char *type, const char *element);
/* Returns the element type in which values of `type` compare with those of its family, or NULL. */
const char *types_get_widest_type(const char *type);

#endif
