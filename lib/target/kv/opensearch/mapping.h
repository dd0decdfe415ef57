/* The definition of an index: the fields that pgcdc adds, and those that no longer fit a column. */
#ifndef PGCDC_TARGET_KV_OPENSEARCH_MAPPING_H
#define PGCDC_TARGET_KV_OPENSEARCH_MAPPING_H

#include "model/table_schema.h"

/* The mapping of one index, and perhaps also its aliases and settings. */
struct opensearch_mapping;

/* How a mapping treats one column. */
struct opensearch_field {
    bool exists;
    const char *type;      /* borrowed from the mapping; "object" if it names none */
    double scaling_factor; /* 0 unless it is a scaled_float */
    bool ignores_malformed;
    bool is_default;        /* it equals the field that pgcdc would create */
    bool is_for_other_type; /* pgcdc created it for another type than the column has now */
    bool
        has_path_conflict; /* one side is an object and the other not, so every value is rejected */
};

/* Parses the response to GET /NAME or /NAME/_mapping. Returns NULL if `body` is not JSON. */
struct opensearch_mapping *mapping_parse(struct span body, const char *name);
/* Accepts NULL. */
void mapping_free(struct opensearch_mapping *mapping);
/* Returns true if the response described any index. */
bool mapping_has_index(const struct opensearch_mapping *mapping);
/* Returns true if the requested name is not that of the index itself. */
bool mapping_is_for_alias(const struct opensearch_mapping *mapping);
/* Returns false if the user has turned off dynamic mapping. */
bool mapping_accepts_new_fields(const struct opensearch_mapping *mapping);
/* Returns true if the mapping has dynamic templates, which then decide the types of new fields. */
bool mapping_has_dynamic_templates(const struct opensearch_mapping *mapping);
/* Counts the fields as index.mapping.total_fields.limit does, or slightly more for dotted names. */
int64_t mapping_count_fields(const struct opensearch_mapping *mapping);

/* Returns the field of `column`. `old_schema`, that of the existing documents, may be NULL. */
struct opensearch_field mapping_get_field(const struct opensearch_mapping *mapping,
                                          const struct column *column,
                                          const struct table_schema *old_schema);
/* Returns true if pgcdc would give `column` a field of `type`. */
bool mapping_has_default_type(const struct column *column, const char *type);

/* Appends the body for PUT /NAME/_mapping that adds the unmapped columns of `schema`. Returns the
 * number of fields that it adds. */
int64_t mapping_write_missing_fields(const struct opensearch_mapping *mapping,
                                     const struct table_schema *schema, struct buf *out);
/* Removes the field of the column `name`. */
void mapping_remove_field(struct opensearch_mapping *mapping, const char *name);
/* Appends the body for PUT /NAME that creates the index again. */
void mapping_write_definition(struct opensearch_mapping *mapping, struct buf *out);

#endif
