/* Chooses the target column, the codec and the checks for each column of an open table. */
#include "target/postgres/bound_table.h"

#include <stdlib.h>

static void choose_codec(const struct table_schema *schema, const struct target_attribute *target,
                         struct bound_column *column)
{
    const struct column *source = &schema->columns[column->index];
    struct base_type type = target->base_type;
    bool is_enum = target->enum_name != NULL;
    const struct codec *target_codec =
        is_enum ? codec_get_for_enum(target->is_array) : codec_get_by_oid(type.oid);
    bool are_both_integers = codec_get_kind(target_codec) == CODEC_INTEGER &&
                             codec_get_kind(source->codec) == CODEC_INTEGER;

    /* An inferred source type is only a guess. */
    column->codec = are_both_integers || schema->is_inferred ? target_codec : source->codec;
    column->is_embedded = source->embedded && codec_get_kind(column->codec) == CODEC_JSON;
    column->has_binary_form = column->codec == target_codec && codec_writes_binary(target_codec);
    column->element_oid = column->has_binary_form && !is_enum && !target->is_array ? type.oid : 0;
    column->can_prefilter = column->element_oid && codec_get_kind(target_codec) != CODEC_JSON &&
                            (type.typmod == -1 || type.typmod == source->typmod);
}

static struct bound_column bind_column(const struct bound_table *table, size_t index, int attnum)
{
    static const struct column_definition NO_DEFINITION = {0};
    static const struct target_attribute NO_ATTRIBUTE = {.definition = &NO_DEFINITION};
    const struct target_attribute *found = target_relation_find_by_attnum(table->relation, attnum);
    const struct target_attribute *target = found ? found : &NO_ATTRIBUTE;
    const struct table_schema *schema = table->schema;
    struct bound_column column = {
        .index = index,
        .attnum = attnum,
        .name = target->quoted_name,
        .type = target->definition->type,
        .base = target->base,
        .equality_operator = target->equality_operator ? target->equality_operator : "=",
        .is_skipped = !found || target->definition->is_generated,
        .is_array = target->is_array,
        .is_identity_always = target->is_identity_always,
    };

    choose_codec(schema, target, &column);
    column.needs_value_check =
        !column.is_skipped && types_need_value_check(schema, &schema->columns[index], target);
    return column;
}

static void bind_indexes(struct bound_table *table)
{
    const struct table_schema *schema = table->schema;
    const struct table_definition *definition = &table->relation->definition;
    struct column_id_list key = {mem_alloc_zeroed(schema->key_count, sizeof(int)),
                                 schema->key_count};

    for (size_t k = 0; k < key.count; k++)
        key.ids[k] = table->columns[schema->key[k]].attnum;

    const struct index_definition *key_index = table_definition_find_key_index(definition, key);
    table->has_key_index = key_index != NULL;
    table->has_unique_key = key_index && index_definition_enforces_key(key_index, key);
    table->has_other_unique_index = false;
    for (size_t i = 0; i < definition->index_count; i++) {
        const struct index_definition *index = &definition->indexes[i];
        bool finds_rows = key.count ? index == key_index : index->supports_equality;

        table->has_other_unique_index |= index != key_index && index->is_unique;
        for (size_t k = 0; finds_rows && k < schema->column_count; k++)
            table->columns[k].leads_index |= table->columns[k].attnum == index->columns.ids[0];
    }
    free(key.ids);
}

void bound_table_bind(struct bound_table *table, const struct table_notes *notes)
{
    const struct table_schema *schema = table->schema;

    table->name = table->relation->name;
    table->only = target_relation_get_only_keyword(table->relation);
    table->has_triggers = table->relation->has_triggers;
    table->has_identity_always = table->needs_value_check = false;
    table->supports_binary_copy = true;
    resolved_type_list_release(&table->source_types);
    table->columns = mem_resize(table->columns, schema->column_count + 1, sizeof *table->columns);
    table->columns_end = table->columns + schema->column_count;
    for (size_t i = 0; i < schema->column_count; i++) {
        struct bound_column column =
            bind_column(table, i, table_notes_get_attnum(notes, schema->columns[i].name));

        table->columns[i] = column;
        table->needs_value_check |= column.needs_value_check;
        table->has_identity_always |= column.is_identity_always;
        table->supports_binary_copy &= column.has_binary_form || column.is_skipped;
    }
    bind_indexes(table);
}

void bound_table_free(struct bound_table *table)
{
    table_schema_unref(table->schema);
    target_relation_free(table->relation);
    resolved_type_list_release(&table->source_types);
    free(table->columns);
    free(table);
}

void bound_table_add_column_names(const struct bound_table *table, const char *prefix,
                                  struct buf *sql)
{
    const char *separator = "";

    for (const struct bound_column *column = table->columns; column < table->columns_end;
         column++) {
        if (column->is_skipped)
            continue;
        buf_printf(sql, "%s%s%s", separator, prefix, column->name);
        separator = ", ";
    }
}

void bound_table_add_key_names(const struct bound_table *table, struct buf *sql)
{
    for (size_t k = 0; k < table->schema->key_count; k++)
        buf_printf(sql, "%s%s", k ? ", " : "", table->columns[table->schema->key[k]].name);
}
