/* The schema objects of one database, and the dependencies between them. */
#ifndef PGCDC_TOOLS_SCHEMA_CATALOG_H
#define PGCDC_TOOLS_SCHEMA_CATALOG_H

#include "tools/schema/object.h"
#include "tools/schema/sql_mapping.h"

/* A list that owns its array, but not the objects. A zeroed list is empty. */
struct schema_object_list {
    struct schema_object **items;
    size_t count;
    size_t capacity;
};

/* Starts zeroed. */
struct schema_catalog {
    struct schema_object_list objects; /* each follows the objects that it depends on */
    struct sql_mapping mapping;
    struct map objects_by_key;
    struct map nodes_by_address;
    struct arena arena;
};

struct schema_catalog_options {
    struct text_list map; /* renames the objects that are read */
    bool quotes_all_identifiers;
    bool reads_privileges; /* owners and grants */
};

/* Reads `catalog` in one snapshot. Release it even after a failure. */
bool schema_catalog_read(struct schema_catalog *catalog, struct db *db,
                         const struct schema_catalog_options *options, struct error *err);
/* Frees the contents of `catalog`, and zeroes it. */
void schema_catalog_release(struct schema_catalog *catalog);
/*
 * Sets *is_needed if either database uses a name that only one of the two server versions quotes.
 * Both catalogs must then be read with quotes_all_identifiers.
 */
bool schema_catalog_check_quoting(struct db *source, struct db *target, bool *is_needed,
                                  struct error *err);

/* Returns the value of schema_object.key for such an object. The caller frees it. */
char *schema_catalog_format_key(enum object_kind_id kind_id, const char *parent_name,
                                const char *name);
/* Returns the object with this kind and these names, or NULL. */
struct schema_object *schema_catalog_find(const struct schema_catalog *catalog,
                                          enum object_kind_id kind_id, const char *parent_name,
                                          const char *name);
/* Returns the object at `address`, or NULL. */
struct schema_object *schema_catalog_find_by_address(const struct schema_catalog *catalog,
                                                     struct object_address address);

enum dependency_direction { DEPENDENCIES, DEPENDENTS };

/* Returns the direct dependencies or dependents of `object`. The caller frees the `items`. */
struct schema_object_list schema_catalog_list_related(const struct schema_catalog *catalog,
                                                      const struct schema_object *object,
                                                      enum dependency_direction direction);
/* Appends `object` to `list`. */
void schema_object_list_append(struct schema_object_list *list, struct schema_object *object);

#endif
