/* Manages the memory of a table state's members. */
#include "state/table_state.h"

#include <stdlib.h>

static void clear_leaf_watermarks(struct table_state *table)
{
    for (size_t i = 0; i < table->leaf_watermark_count; i++)
        free(table->leaf_watermarks[i].leaf_name);
    free(table->leaf_watermarks);
    table->leaf_watermarks = NULL;
    table->leaf_watermark_count = 0;
}

void table_state_clear_expected_truncates(struct table_state *table)
{
    for (size_t i = 0; i < table->expected_truncate_count; i++)
        free(table->expected_truncates[i].relname);
    free(table->expected_truncates);
    table->expected_truncates = NULL;
    table->expected_truncate_count = 0;
}

void table_state_free(struct table_state *table)
{
    if (!table)
        return;
    table_partitions_release(&table->partitions);
    clear_leaf_watermarks(table);
    table_state_clear_expected_truncates(table);
    table_schema_unref(table->schema);
    table_schema_unref(table->applied_schema);
    table_copy_release(&table->copy);
    free(table->stale_reason);
    free(table->target_nspname);
    free(table->target_relname);
    free(table->target_notes);
    free(table->unknown_notes);
    free(table);
}

/* Replaces *member with a copy of `text`, which may be *member itself. */
static void replace_text(char **member, const char *text)
{
    char *copy = mem_copy_text(text);

    free(*member);
    *member = copy;
}

void table_state_set_target_name(struct table_state *table, const char *nspname,
                                 const char *relname)
{
    replace_text(&table->target_nspname, nspname);
    replace_text(&table->target_relname, relname);
}

void table_state_set_target_notes(struct table_state *table, const char *notes)
{
    replace_text(&table->target_notes, notes);
}

void table_state_set_applied_schema(struct table_state *table, const struct table_schema *schema)
{
    struct table_schema *reference = table_schema_ref(schema);

    table_schema_unref(table->applied_schema);
    table->applied_schema = reference;
}

static int compare_names(const char *a, struct span b)
{
    size_t a_len = strlen(a);
    size_t common_len = a_len < b.len ? a_len : b.len;
    int order = common_len ? memcmp(a, b.data, common_len) : 0;

    return order ? order : (a_len > b.len) - (a_len < b.len);
}

/* Returns true if `leaf_name` has a watermark. Sets *index to it, or to where it belongs. */
static bool find_leaf_watermark(const struct table_state *table, struct span leaf_name,
                                size_t *index)
{
    size_t high = table->leaf_watermark_count;

    for (*index = 0; *index < high;) {
        size_t middle = *index + (high - *index) / 2;
        int order = compare_names(table->leaf_watermarks[middle].leaf_name, leaf_name);

        if (order == 0) {
            *index = middle;
            return true;
        }
        if (order < 0)
            *index = middle + 1;
        else
            high = middle;
    }
    return false;
}

struct change_position table_state_get_leaf_watermark(const struct table_state *table,
                                                      struct span leaf_name)
{
    size_t index;

    return find_leaf_watermark(table, leaf_name, &index) ? table->leaf_watermarks[index].position
                                                         : (struct change_position){0};
}

void table_state_set_leaf_watermark(struct table_state *table, struct span leaf_name,
                                    struct change_position position)
{
    size_t index;

    if (!find_leaf_watermark(table, leaf_name, &index)) {
        size_t old_count = table->leaf_watermark_count++;
        struct leaf_watermark *items =
            mem_resize(table->leaf_watermarks, old_count + 1, sizeof *items);

        memmove(items + index + 1, items + index, (old_count - index) * sizeof *items);
        items[index].leaf_name = mem_copy_span(leaf_name.data, leaf_name.len);
        table->leaf_watermarks = items;
    }
    table->leaf_watermarks[index].position = position;
}

void table_state_remove_expected_truncate(struct table_state *table, size_t index)
{
    free(table->expected_truncates[index].relname);
    table->expected_truncates[index] = table->expected_truncates[--table->expected_truncate_count];
}

void table_state_expect_truncate(struct table_state *table, const struct table_storage *leaf)
{
    size_t index = 0;

    while (index < table->expected_truncate_count &&
           table->expected_truncates[index].oid != leaf->oid)
        index++;
    if (index < table->expected_truncate_count)
        free(table->expected_truncates[index].relname);
    else
        table->expected_truncates =
            mem_resize(table->expected_truncates, ++table->expected_truncate_count,
                       sizeof *table->expected_truncates);
    table->expected_truncates[index] = (struct expected_truncate){
        .oid = leaf->oid,
        .xid = leaf->xid,
        .relname = mem_copy_text(leaf->relname),
        .is_via_root = leaf->is_via_root,
    };
}

bool table_state_confirm_truncate(struct table_state *table, uint32_t xid)
{
    size_t old_count = table->expected_truncate_count;

    table->expected_truncate_count = 0;
    for (size_t i = 0; i < old_count; i++) {
        if (table->expected_truncates[i].xid == xid)
            free(table->expected_truncates[i].relname);
        else
            table->expected_truncates[table->expected_truncate_count++] =
                table->expected_truncates[i];
    }
    return table->expected_truncate_count < old_count;
}

void table_state_reset_positions(struct table_state *table)
{
    struct table_schema draft = *table->schema;

    draft.catalog = NULL;

    struct table_schema *schema = table_schema_derive(&draft);
    table_schema_unref(table->schema);
    table->schema = schema;
    table->snapshot_lsn = table->merged_lsn = table->copied_lsn = LSN_NONE;
    table->stale_at_lsn = table->schema_start_lsn = table->unpublished_lsn = LSN_NONE;
    table->low_watermark = (struct change_position){0};
    clear_leaf_watermarks(table);
    table_partitions_release(&table->partitions);
    table_state_clear_expected_truncates(table);
}
