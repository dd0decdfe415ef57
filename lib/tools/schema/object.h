/* One object of a database's schema, and the rendering of DDL for it. */
#ifndef PGCDC_TOOLS_SCHEMA_OBJECT_H
#define PGCDC_TOOLS_SCHEMA_OBJECT_H

#include "base/buf.h"
#include "tools/schema/object_kind.h"

/* Identifies a catalog row, as in pg_depend. Zeroed for a property without a row of its own. */
struct object_address {
    uint32_t class_oid;
    uint32_t oid;
};

/* All names are quoted as in SQL. The strings belong to the object's schema_catalog. */
struct schema_object {
    enum object_kind_id kind_id;
    const struct object_kind *kind;
    struct object_address address;
    struct object_address parent_address;
    struct schema_object *parent; /* the object that it is part of; for a partition, its parent */
    const char *parent_name;      /* empty for a top-level object */
    const char *name;
    const char *key;         /* the kind and both names, which match it with the other database's */
    const char *definition;  /* what is compared */
    const char *detail;      /* more text for the templates, which is not compared */
    bool is_implied;         /* flag i: creating its parent also creates it */
    bool is_invalid;         /* flag n: a NOT VALID constraint, or an index whose build failed */
    bool is_partitioned;     /* flag p */
    bool is_primary_key;     /* flag k */
    bool is_in_use;          /* flag u: a column that other objects depend on */
    bool is_owner_privilege; /* flag o */

    size_t sort_index; /* in schema_catalog.objects; a lower dependent is part of a cycle */
    bool is_excluded;  /* source: outside the scope */
    bool is_post_data; /* source: by its kind, or because of a dependency */
    bool is_recorded;  /* target: pgcdc-schema created it */
    struct schema_object *counterpart; /* the matching object of the other database */
    struct schema_step *step;          /* the step that creates, changes or drops it */
};

/*
 * Returns `template` with these placeholders replaced. The caller frees the result.
 *
 *   %P  parent_name        %S, %T  its schema, and its unqualified name
 *   %N  name               %F      a function's name without its arguments
 *   %D  definition         %A      a view's definition from AS on
 *   %X  detail             %R      the definition, with PROBE_NAME in place of parent_name
 *   %G  a grant's grantee  %K      a key's definition in the USING INDEX form
 *   %V  " NOT VALID" if is_invalid
 *   %C  "CONCURRENTLY " if is_concurrent
 */
char *schema_object_render(const struct schema_object *object, const char *template,
                           bool is_concurrent);
/* Returns the kind and the names of `object` for a message. The caller frees the result. */
char *schema_object_describe(const struct schema_object *object);
/* Returns the table that `object` is or is part of, or its partition root; else NULL. */
const struct schema_object *schema_object_get_root_table(const struct schema_object *object);

#endif
