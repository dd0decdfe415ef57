/* Searches in the definition of a target's table. */
#include "target/sql/table_definition.h"

#include <stdlib.h>
#include <strings.h>

#include "base/mem.h"

void table_definition_release(struct table_definition *definition)
{
    for (size_t i = 0; i < definition->column_count; i++) {
        free(definition->columns[i].name);
        free(definition->columns[i].type);
        free(definition->columns[i].default_expression);
        free(definition->columns[i].inherited_from);
    }
    for (size_t i = 0; i < definition->index_count; i++) {
        free(definition->indexes[i].name);
        free(definition->indexes[i].constraint_name);
        free(definition->indexes[i].columns.ids);
    }
    free(definition->columns);
    free(definition->indexes);
    *definition = (struct table_definition){0};
}

const struct column_definition *
table_definition_find_column(const struct table_definition *definition, const char *name,
                             bool ignores_case)
{
    for (size_t i = 0; i < definition->column_count; i++)
        if ((ignores_case ? strcasecmp : strcmp)(definition->columns[i].name, name) == 0)
            return &definition->columns[i];
    return NULL;
}

const struct column_definition *
table_definition_find_column_by_id(const struct table_definition *definition, int id)
{
    for (size_t i = 0; i < definition->column_count; i++)
        if (definition->columns[i].id == id)
            return &definition->columns[i];
    return NULL;
}

bool table_definition_has_primary_index(const struct table_definition *definition)
{
    for (size_t i = 0; i < definition->index_count; i++)
        if (definition->indexes[i].is_primary)
            return true;
    return false;
}

bool column_id_list_contains(struct column_id_list list, int id)
{
    for (size_t i = 0; i < list.count; i++)
        if (list.ids[i] == id)
            return true;
    return false;
}

/* Returns how many leading columns of `index` are in `key`; 0 if = cannot use the index. */
static size_t count_leading_key_columns(const struct index_definition *index,
                                        struct column_id_list key)
{
    size_t count = 0;

    while (index->supports_equality && count < index->columns.count &&
           column_id_list_contains(key, index->columns.ids[count]))
        count++;
    return count;
}

bool index_definition_enforces_key(const struct index_definition *index, struct column_id_list key)
{
    return index->is_unique && index->is_immediate && index->columns.count &&
           count_leading_key_columns(index, key) == index->columns.count;
}

bool index_definition_covers_key(const struct index_definition *index, struct column_id_list key)
{
    return key.count && (count_leading_key_columns(index, key) >= key.count ||
                         index_definition_enforces_key(index, key));
}

const struct index_definition *
table_definition_find_key_index(const struct table_definition *definition,
                                struct column_id_list key)
{
    const struct index_definition *covering_index = NULL;

    for (size_t i = 0; i < definition->index_count; i++) {
        const struct index_definition *index = &definition->indexes[i];

        if (index_definition_enforces_key(index, key))
            return index;
        if (index_definition_covers_key(index, key))
            covering_index = index;
    }
    return covering_index;
}
