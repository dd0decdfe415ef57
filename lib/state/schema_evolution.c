/* Derives the next resolved schema of a table, or the reason why the table needs a new snapshot. */
#include "state/schema_evolution.h"

#include <stdlib.h>

#include "model/schema_diff.h"
#include "state/attnum_resolver.h"
#include "types/type_oid.h"

#define RENAMED_LABEL_REASON "has a renamed enum label in column \"%s\""

/* Returns true if the columns of `schema` are from its catalog, and not from the WAL. */
static bool is_from_catalog(const struct table_schema *schema)
{
    return !schema->transaction.xid;
}

/* Returns a schema like `draft` with the first `count` of `columns`, which it frees. */
static struct table_schema *derive_with_columns(struct table_schema draft, struct column *columns,
                                                size_t count)
{
    draft.columns = columns;
    draft.column_count = count;

    struct table_schema *schema = table_schema_derive(&draft);
    free(columns);
    return schema;
}

/* Returns `received` with `attnums` and `catalog`, and without its position. */
static struct table_schema *build_resolved_schema(const struct table_schema *stored,
                                                  const struct table_schema *received,
                                                  const struct table_catalog *catalog,
                                                  const int *attnums)
{
    struct column *columns = table_schema_copy_columns(received, 0);
    struct table_schema draft = *received;

    draft.lsn = LSN_NONE;
    draft.transaction = (struct schema_transaction){0};
    draft.catalog = catalog;
    if (is_from_catalog(received))
        draft.width = table_catalog_get_or_empty(catalog)->width;
    else
        draft.width = stored ? stored->width : 0;
    for (size_t i = 0; i < received->column_count; i++) {
        columns[i].number = attnums[i];
        if (attnums[i] > draft.width)
            draft.width = attnums[i];
    }
    return derive_with_columns(draft, columns, received->column_count);
}

/* Fills `attnums` from the catalog columns of the same names; 0 where there is none. */
static void resolve_attnums_by_name(const struct table_schema *received,
                                    const struct table_catalog *catalog, int *attnums)
{
    for (size_t i = 0; i < received->column_count; i++) {
        const struct catalog_column *match =
            table_catalog_find_column_by_name(catalog, received->columns[i].name);

        attnums[i] = match ? match->number : 0;
    }
}

struct table_schema *schema_evolution_resolve(const struct table_schema *received)
{
    int *attnums = mem_alloc_zeroed(received->column_count, sizeof *attnums);

    if (is_from_catalog(received) ||
        !attnum_resolve_columns(NULL, received, received->catalog, attnums))
        resolve_attnums_by_name(received, received->catalog, attnums);

    struct table_schema *schema = build_resolved_schema(NULL, received, received->catalog, attnums);
    free(attnums);
    return schema;
}

static bool has_attnum(const struct table_schema *schema, int attnum)
{
    for (size_t i = 0; i < schema->column_count; i++)
        if (schema->columns[i].number == attnum)
            return true;
    return false;
}

/* What happened to a table's files between two catalogs, from the most to the least harmless. */
enum rewrite_kind {
    REWRITE_NONE,      /* of one leaf at least, and ALTER TABLE would have rewritten all of them */
    REWRITE_SAME_ROWS, /* by VACUUM FULL, CLUSTER or TRUNCATE, which keep the TOAST table */
    REWRITE_UNPROVEN,
};

static enum rewrite_kind classify_rewrite(const struct table_catalog *old_catalog,
                                          const struct table_catalog *new_catalog)
{
    enum rewrite_kind kind = REWRITE_UNPROVEN;

    if (table_catalog_has_same_storage(old_catalog, new_catalog))
        return REWRITE_NONE;
    for (size_t i = 0; i < new_catalog->storage_count; i++) {
        const struct table_storage *leaf = &new_catalog->storage[i];
        const struct table_storage *old_leaf = table_catalog_find_storage(old_catalog, leaf->oid);

        if (!old_leaf || !nullable_text_equals(old_leaf->link, leaf->link))
            continue;
        if (old_leaf->file == leaf->file)
            return REWRITE_NONE;
        if (old_leaf->toast && old_leaf->toast == leaf->toast)
            kind = REWRITE_SAME_ROWS;
    }
    return kind;
}

/* Returns true if the table, which may have been unlogged, has a new TOAST table. */
static bool has_new_toast_table(const struct table_schema *stored,
                                const struct table_catalog *catalog)
{
    const struct table_storage *old_storage =
        table_catalog_find_storage(stored->catalog, stored->oid);
    const struct table_storage *storage = table_catalog_find_storage(catalog, stored->oid);

    return old_storage && storage && storage->is_implicit && old_storage->toast && storage->toast &&
           old_storage->toast != storage->toast;
}

/*
 * Returns true if the added `column` has its `fill` in all older rows, or null without one. Any
 * rewrite moves that value from the catalog into the rows, where only an older row shows it.
 */
static bool is_fill_known(const struct table_catalog *old_catalog,
                          const struct table_catalog *catalog, const struct catalog_column *column)
{
    const struct catalog_column *old_column =
        table_catalog_find_column(old_catalog, column->number);
    const struct row_sample *sample = catalog->sample;

    if (column->fill || old_column)
        return column->fill || !old_column->fill;
    if (!sample || !old_catalog->xmin || (int32_t)(sample->xid - old_catalog->xmin) >= 0)
        return false;
    for (size_t i = 0; i < sample->null_count; i++)
        if (sample->null_numbers[i] == column->number)
            return true;
    return false;
}

/* Returns a resync reason that `catalog` shows relative to that of `stored`, or NULL. */
static char *check_catalog(const struct table_schema *stored, const struct table_catalog *catalog)
{
    enum rewrite_kind rewrite = classify_rewrite(stored->catalog, catalog);
    char *reason =
        has_new_toast_table(stored, catalog) ? mem_copy_text("was rewritten by ALTER TABLE") : NULL;

    if (!reason && !nullable_text_equals(stored->catalog->row_filter, catalog->row_filter))
        reason = mem_copy_text("has another --where condition");
    for (size_t i = 0; !reason && i < catalog->column_count; i++) {
        const struct catalog_column *column = &catalog->columns[i];
        const struct catalog_column *old_column =
            table_catalog_find_column(stored->catalog, column->number);
        const char *name = column->name ? column->name : "";

        if (!old_column && column->number <= stored->catalog->width)
            reason = mem_format("now publishes column \"%s\", which its rows had all along", name);
        else if (rewrite != REWRITE_NONE && !has_attnum(stored, column->number) &&
                 (rewrite == REWRITE_UNPROVEN || !is_fill_known(stored->catalog, catalog, column)))
            reason = mem_format("was rewritten when or after column \"%s\" was added", name);
        else if (rewrite == REWRITE_UNPROVEN &&
                 (old_column ? old_column->stamp : 0) != column->stamp)
            reason = mem_format("was rewritten, and column \"%s\" was altered", name);
        else if (old_column && !nullable_text_equals(old_column->filter, column->filter))
            reason = mem_format("is filtered in another way in column \"%s\"", name);
        else if (old_column && !nullable_text_equals(old_column->fields, column->fields))
            reason = mem_format("has a changed composite type in column \"%s\"", name);
    }
    return reason;
}

static bool has_label_stamp(const struct catalog_column *column, struct label_stamp expected)
{
    for (size_t i = 0; i < column->label_stamp_count; i++)
        if (column->label_stamps[i].oid == expected.oid)
            return column->label_stamps[i].stamp == expected.stamp;
    return false;
}

/* Enum labels can only be added or renamed, and a rename changes the label's stamp. */
static bool has_changed_label_stamp(const struct catalog_column *old_column,
                                    const struct catalog_column *new_column)
{
    for (size_t i = 0; new_column->label_stamp_count && i < old_column->label_stamp_count; i++)
        if (!has_label_stamp(new_column, old_column->label_stamps[i]))
            return true;
    return false;
}

/* Returns true if both columns are enums, and `new_column` lacks a label of `old_column`. */
static bool has_missing_label(const struct column *old_column, const struct column *new_column)
{
    if (!old_column->enum_type || !new_column->enum_type)
        return false;

    struct text_list old_labels = old_column->enum_type->labels;
    struct text_list new_labels = new_column->enum_type->labels;
    size_t found_count = 0;

    /* Labels keep their order, so the old ones must be a subsequence of the new ones. */
    for (size_t i = 0; i < new_labels.count && found_count < old_labels.count; i++)
        found_count += nullable_text_equals(old_labels.items[found_count], new_labels.items[i]);
    return found_count < old_labels.count;
}

/* Returns a name that is equal for the types between which a cast keeps every value's text. */
static struct span get_text_form(const char *base)
{
    static const char *const STRING_TYPES[] = {"text", "character varying", "bpchar", "citext"};
    const char *dot = strrchr(base, '.');
    const char *unqualified = dot ? dot + 1 : base;
    struct span name = {unqualified, strcspn(unqualified, "(")};

    if (strchr(unqualified, '['))
        return span_from_text(base);
    for (size_t i = 0; i < COUNT_OF(STRING_TYPES); i++)
        if (span_equals_text(name, STRING_TYPES[i]))
            return span_from_text("text");
    return span_from_text(
        span_equals_text(name, "bit") || span_equals_text(name, "bit varying") ? "bit" : base);
}

/*
 * Returns true if values print differently in the new type. Changing cidr to inet, integer to oid
 * or timestamp to timestamptz does that without a rewrite.
 */
static bool is_text_form_changed(uint32_t old_oid, const char *old_base, uint32_t new_oid,
                                 const char *new_base)
{
    return old_oid != new_oid && old_base && new_base &&
           !span_equal(get_text_form(old_base), get_text_form(new_base));
}

/* pgcdc-filter declares a hashed column as text, so only the catalog has the hashed type. */
static bool is_hashed_text_form_changed(const struct catalog_column *old_column,
                                        const struct catalog_column *new_column)
{
    return new_column->filter && strcmp(new_column->filter, "mask") != 0 &&
           is_text_form_changed(old_column->base_oid, old_column->base, new_column->base_oid,
                                new_column->base);
}

/* Returns a resync reason that the columns of the new schema show, or NULL. */
static char *check_columns(const struct schema_diff *diff)
{
    const struct table_schema *schema = diff->new_schema;

    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        const struct column *old_column = diff->columns[i].old_column;

        if (old_column && has_missing_label(old_column, column))
            return mem_format(RENAMED_LABEL_REASON, column->name);
        /* Rows are looked up by this column, but its value in older rows is no longer known. */
        if (!old_column && !table_schema_get_catalog_column(schema, column) &&
            (column->in_key || !schema->key_count))
            return mem_format("had column \"%s\" added and dropped again", column->name);
    }
    return NULL;
}

/* Returns why the copied values no longer equal the source's text, or NULL. */
static char *check_value_texts(const struct schema_diff *diff)
{
    const struct table_schema *schema = diff->new_schema;

    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        const struct column *old_column = diff->columns[i].old_column;
        const struct catalog_column *entry = table_schema_get_catalog_column(schema, column);

        /* A column that is dropped by now may have lost its type too, which then reads as text. */
        if (!old_column || !entry)
            continue;

        const struct catalog_column *old_entry =
            table_schema_get_catalog_column(diff->old_schema, old_column);

        if (old_entry && has_changed_label_stamp(old_entry, entry))
            return mem_format(RENAMED_LABEL_REASON, column->name);
        if (is_text_form_changed(old_column->base_oid, old_column->base, column->base_oid,
                                 column->base) ||
            (old_entry && is_hashed_text_form_changed(old_entry, entry)))
            return mem_format(
                "has a new type in column \"%s\", in which its values print differently",
                column->name);
    }
    return NULL;
}

/* Returns `received` with attnums, or NULL if they are ambiguous. */
static struct table_schema *resolve_against_stored(const struct table_schema *stored,
                                                   const struct table_schema *received,
                                                   const struct table_catalog *catalog)
{
    if (has_attnum(stored, 0))
        return table_schema_has_same_column_names(stored, received)
                   ? schema_evolution_resolve(received)
                   : NULL;

    int *attnums = mem_alloc_zeroed(received->column_count, sizeof *attnums);
    struct table_schema *schema = NULL;

    if (is_from_catalog(received))
        resolve_attnums_by_name(received, catalog, attnums);
    if (is_from_catalog(received) || attnum_resolve_columns(stored, received, catalog, attnums))
        schema = build_resolved_schema(stored, received, catalog, attnums);
    free(attnums);
    return schema;
}

/* Returns `schema`, which it steals, without its key. */
static struct table_schema *remove_key(struct table_schema *schema)
{
    struct table_schema draft = *schema;

    draft.key_names = (struct text_list){0};

    struct table_schema *keyless = table_schema_derive(&draft);
    table_schema_unref(schema);
    return keyless;
}

struct table_schema *schema_evolution_advance(const struct table_schema *stored,
                                              const struct table_schema *received,
                                              char **resync_reason)
{
    bool is_newer_catalog =
        !stored->catalog || table_schema_get_seen_at(received) >= table_schema_get_seen_at(stored);

    *resync_reason = NULL;
    if (!is_newer_catalog && is_from_catalog(received))
        return table_schema_ref(stored);
    if (is_newer_catalog && received->membership != stored->membership)
        *resync_reason = mem_copy_text("was taken out of the publication and put back");
    else if (is_newer_catalog && stored->catalog)
        *resync_reason = check_catalog(stored, table_catalog_get_or_empty(received->catalog));
    if (*resync_reason)
        return NULL;

    struct table_schema *schema = resolve_against_stored(
        stored, received, is_newer_catalog ? received->catalog : stored->catalog);
    if (!schema) {
        *resync_reason =
            mem_copy_text("had columns dropped and added in a way that cannot be retraced");
        return NULL;
    }
    if (received->key_is_unverified && !schema_diff_has_same_key(stored, schema))
        schema = remove_key(schema);

    struct schema_diff diff;
    schema_diff_init(&diff, stored, schema);
    *resync_reason = check_columns(&diff);
    /* A resolved schema comes from Kafka, whose producer has sent a snapshot if one was needed. */
    if (!*resync_reason && !table_schema_is_resolved(received))
        *resync_reason = check_value_texts(&diff);
    schema_diff_release(&diff);
    if (!*resync_reason &&
        (!table_schema_has_same_definition(stored, schema) || stored->width != schema->width))
        return schema;
    table_schema_unref(schema);
    return *resync_reason ? NULL : table_schema_ref(stored);
}

/*
 * Returns true if `received` may have the type of `stored`. A user-defined type that was dropped
 * with its table reads as text, and a dropped domain as its base type without the modifier.
 */
static bool has_same_type(const struct column *stored, const struct column *received)
{
    if (stored->base_oid >= OID_FIRST_USER && strcmp(received->base, "text") == 0)
        return true;
    return stored->base_oid == received->base_oid && !has_missing_label(stored, received) &&
           (stored->typmod == received->typmod || strcmp(stored->type, stored->base) != 0);
}

bool schema_evolution_is_compatible(const struct table_schema *stored,
                                    const struct table_schema *received)
{
    int previous_index = -1;

    for (size_t i = 0; i < received->column_count; i++) {
        int index = table_schema_find_column(stored, received->columns[i].name_span);

        /* A table's columns keep their order, but a leaf may order them unlike its root. */
        if (received->oid == stored->oid && index < previous_index)
            return false;
        previous_index = index;
        if (index < 0 || stored->columns[index].is_unproven ||
            !has_same_type(&stored->columns[index], &received->columns[i]))
            return false;
    }
    for (size_t i = 0; i < stored->column_count; i++)
        if ((stored->columns[i].in_key || !stored->key_count) &&
            table_schema_find_column(received, stored->columns[i].name_span) < 0)
            return false;
    return true;
}

struct table_schema *schema_evolution_merge_compatible(const struct table_schema *stored,
                                                       const struct table_schema *received)
{
    struct column *columns = table_schema_copy_columns(stored, 0);
    bool is_changed = false;

    for (size_t i = 0; i < stored->column_count; i++) {
        int index = table_schema_find_column(received, columns[i].name_span);
        const struct column *match = index < 0 ? NULL : &received->columns[index];

        if (!match)
            columns[i].is_unproven = true;
        else if (match->base_oid == columns[i].base_oid && match->enum_type)
            columns[i].enum_type = match->enum_type;
        is_changed |= !column_equals(&columns[i], &stored->columns[i]);
    }
    if (is_changed)
        return derive_with_columns(*stored, columns, stored->column_count);
    free(columns);
    return table_schema_ref(stored);
}

struct table_schema *schema_evolution_replace_columns(const struct table_schema *stored,
                                                      const struct table_schema *received)
{
    struct column *columns = table_schema_copy_columns(received, 0);
    struct table_schema draft = *stored;
    size_t key_column_count = 0;

    for (size_t i = 0; i < received->column_count; i++) {
        int index = table_schema_find_column(stored, columns[i].name_span);

        columns[i].number = index < 0 ? 0 : stored->columns[index].number;
        key_column_count += index >= 0 && stored->columns[index].in_key;
    }
    if (received->key_count)
        draft.key_names = received->key_names;
    else if (key_column_count < stored->key_count)
        draft.key_names = (struct text_list){0};
    return derive_with_columns(draft, columns, received->column_count);
}

struct table_schema *schema_evolution_append_columns(const struct table_schema *stored,
                                                     const struct table_schema *received)
{
    struct column *columns = table_schema_copy_columns(stored, received->column_count);
    bool gains_key = !stored->key_count && received->key_count && !received->oid;
    struct table_schema draft = *stored;
    size_t count = stored->column_count;

    for (size_t i = 0; i < received->column_count; i++)
        if (table_schema_find_column(stored, received->columns[i].name_span) < 0)
            columns[count++] = received->columns[i];
    if (gains_key)
        draft.key_names = received->key_names;
    if ((gains_key || count > stored->column_count) && count <= TABLE_MAX_COLUMNS)
        return derive_with_columns(draft, columns, count);
    free(columns);
    return table_schema_ref(stored);
}
