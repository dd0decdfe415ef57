/*
 * Compacts row operations. Each row is tracked from its key before the batch to its key after it,
 * which keeps key changes and unchanged columns correct. In a table without a key, a row's whole
 * content serves as its key, and equal rows form a stack in one slot.
 */
#include "apply/compaction.h"

#include <stdlib.h>

#include "base/units.h"
#include "types/text.h"

/* The groups of the output, in order. */
enum compaction_phase { PHASE_DELETE, PHASE_KEY_CHANGE, PHASE_UPDATE, PHASE_INSERT, PHASE_NONE };

/* One key that the input has mentioned. */
struct key_slot {
    size_t row_number; /* 1 + the index of the row that has this key; 0 for none */
    /* The key, if its first mention was as a new key, so that it may overwrite an existing row. */
    const struct value *upserted_key;
};

struct compacted_row {
    struct row_operation operation;
    const struct key_slot *original_slot; /* NULL for an inserted row */
    const struct key_slot *current_slot;
    size_t next_equal_row;       /* without a key: the row number of the next row in the slot */
    struct value *merged_values; /* operation.values, once partial updates are merged into them */
    uint64_t input_index;        /* of the operation that determines its order in the output */
    enum compaction_phase phase;
};

struct compaction_sort_entry {
    uint64_t sort_key;
    const struct compacted_row *row;
};

void row_operation_list_release(struct row_operation_list *list)
{
    free(list->items);
    *list = (struct row_operation_list){0};
}

struct row_operation row_operation_from_change(const struct row_change *change)
{
    const struct table_schema *schema = change->table->schema;

    if (change->op == 'd')
        return (struct row_operation){
            .match = schema->key_count ? change->values : change->old_values, .change = change};
    if (change->op != 'u' && !change->is_partial)
        return (struct row_operation){.values = change->values, .change = change};
    return (struct row_operation){
        .match = change->old_values ? change->old_values : change->values,
        .values = change->values,
        .change = change,
        .changes_key = change->old_values != NULL,
        .is_partial = change->is_partial,
    };
}

bool row_operation_has_partition_key(const struct table_schema *schema,
                                     const struct row_operation *operation)
{
    for (size_t i = 0; operation->match && !schema->key_count && i < schema->column_count; i++)
        if (operation->match[i].kind == VALUE_ABSENT)
            return true;
    return false;
}

/* Returns the JSON of `value` without quotes, since a bigint may come with or without them. */
static inline struct span get_unquoted_json(struct value value)
{
    return value.kind == VALUE_STRING ? (struct span){value.data + 1, value.len - 2}
                                      : value_json(value);
}

struct span row_get_identity(const struct table_schema *schema, const struct value *values,
                             struct buf *scratch)
{
    size_t count = schema->key_count ? schema->key_count : schema->column_count;

    if (schema->key_count == 1 && !values[schema->key[0]].escaped)
        return get_unquoted_json(values[schema->key[0]]);
    scratch->len = 0;
    for (size_t i = 0; i < count; i++) {
        struct value value = values[schema->key_count ? schema->key[i] : i];

        if (i)
            buf_add_char(scratch, '\0');
        /* Strings are unescaped, since equal ones may be escaped differently. */
        if (!value_is_set(value))
            buf_add_char(scratch, '\xFF');
        else if (!value.escaped || !text_unescape(scratch, get_unquoted_json(value)))
            buf_add_span(scratch, get_unquoted_json(value));
    }
    return (struct span){buf_get_text(scratch), scratch->len};
}

void row_format_json(const struct table_schema *schema, const struct value *values, struct buf *out)
{
    size_t start = out->len;

    buf_add_char(out, '{');
    for (size_t i = 0; i < schema->column_count; i++) {
        if (values[i].kind == VALUE_ABSENT)
            continue;
        if (out->len > start + 1)
            buf_add_char(out, ',');
        text_quote(out, schema->columns[i].name_span);
        buf_add_char(out, ':');
        buf_add_span(out, value_json(values[i]));
    }
    buf_add_char(out, '}');
}

static struct key_slot *find_or_add_slot(struct compactor *compactor,
                                         const struct table_schema *schema,
                                         const struct value *values, bool *is_new)
{
    struct span identity = row_get_identity(schema, values, &compactor->scratch);
    struct key_slot **entry = (struct key_slot **)map_put(&compactor->slots, identity);

    *is_new = !*entry;
    if (*is_new) {
        *entry = arena_alloc(&compactor->arena, sizeof **entry);
        **entry = (struct key_slot){0};
    }
    return *entry;
}

static void append_row(struct compactor *compactor, struct row_operation operation,
                       const struct key_slot *original_slot)
{
    if (compactor->row_count == compactor->row_capacity)
        compactor->rows = mem_grow(compactor->rows, &compactor->row_capacity,
                                   compactor->row_count + 1, sizeof *compactor->rows);
    compactor->rows[compactor->row_count++] =
        (struct compacted_row){.operation = operation, .original_slot = original_slot};
}

/* Overwrites the values of `row` with those that `operation` has. */
static void merge_values(struct compactor *compactor, const struct table_schema *schema,
                         struct compacted_row *row, const struct row_operation *operation)
{
    size_t size = schema->column_count * sizeof(struct value);

    row->operation.change = operation->change;
    if (!operation->is_partial) {
        row->operation.values = operation->values;
        row->operation.is_partial = false;
        return;
    }
    if (!row->merged_values)
        row->merged_values = arena_alloc(&compactor->arena, size);
    row->operation.values = memmove(row->merged_values, row->operation.values, size);
    for (size_t i = 0; i < schema->column_count; i++)
        if (operation->values[i].kind != VALUE_ABSENT)
            row->merged_values[i] = operation->values[i];
}

static bool is_operation_outdated(const struct compactor *compactor, const struct key_slot *slot,
                                  const struct row_operation *operation)
{
    if (!compactor->drops_outdated || !slot->row_number)
        return false;

    const struct row_change *previous = compactor->rows[slot->row_number - 1].operation.change;
    return change_position_compare(operation->change->position, previous->position) <= 0;
}

/* Puts the row at `index` into `slot`. In a table with a key, the row that was there is deleted. */
static void move_row_to_slot(struct compactor *compactor, const struct table_schema *schema,
                             size_t index, struct key_slot *slot)
{
    struct compacted_row *row = &compactor->rows[index];

    if (schema->key_count && slot->row_number)
        compactor->rows[slot->row_number - 1].operation.values = NULL;
    row->next_equal_row = schema->key_count ? 0 : slot->row_number;
    row->current_slot = slot;
    slot->row_number = index + 1;
}

/* Returns the slot of the key that `operation` gives its row. */
static struct key_slot *get_destination_slot(struct compactor *compactor,
                                             const struct table_schema *schema,
                                             const struct row_operation *operation)
{
    bool is_new;
    struct key_slot *slot = find_or_add_slot(compactor, schema, operation->values, &is_new);

    /*
     * An insert is an upsert. So if its row later vacates the key, a row that the target had under
     * that key must still be deleted.
     */
    if (is_new && schema->key_count) {
        slot->upserted_key = operation->values;
        append_row(compactor,
                   (struct row_operation){.match = operation->values, .change = operation->change},
                   slot);
    }
    return slot;
}

static void compact_insert(struct compactor *compactor, const struct table_schema *schema,
                           const struct row_operation *operation, size_t input_index)
{
    struct key_slot *slot = get_destination_slot(compactor, schema, operation);

    if (is_operation_outdated(compactor, slot, operation))
        return;
    if (schema->key_count && slot->row_number) {
        merge_values(compactor, schema, &compactor->rows[slot->row_number - 1], operation);
    } else {
        append_row(compactor, *operation, NULL);
        move_row_to_slot(compactor, schema, compactor->row_count - 1, slot);
    }
    compactor->rows[slot->row_number - 1].input_index = input_index;
}

/* Returns false if `operation` updates a row that the input has deleted. */
static bool compact_update_or_delete(struct compactor *compactor, const struct table_schema *schema,
                                     const struct row_operation *operation, size_t input_index)
{
    bool is_new;
    struct key_slot *slot = find_or_add_slot(compactor, schema, operation->match, &is_new);
    size_t index = slot->row_number ? slot->row_number - 1 : compactor->row_count;

    if (is_operation_outdated(compactor, slot, operation))
        return true;
    if (slot->row_number) {
        struct compacted_row *row = &compactor->rows[index];

        if (operation->is_partial && row->operation.change->op == 'd')
            return false;
        merge_values(compactor, schema, row, operation);
        slot->row_number = row->next_equal_row;
    } else if (is_new || !schema->key_count) {
        append_row(compactor, *operation, slot);
    } else {
        return !operation->values;
    }
    if (operation->changes_key || !compactor->rows[index].operation.changes_key)
        compactor->rows[index].input_index = input_index;
    compactor->rows[index].operation.changes_key |= operation->changes_key;
    if (operation->values) {
        if (operation->changes_key)
            slot = get_destination_slot(compactor, schema, operation);
        move_row_to_slot(compactor, schema, index, slot);
    }
    return true;
}

static enum compaction_phase get_row_phase(const struct table_schema *schema,
                                           const struct compacted_row *row)
{
    const struct key_slot *original_slot = row->original_slot;

    if (!row->operation.match)
        return row->operation.values ? PHASE_INSERT : PHASE_NONE;
    if (row->operation.values)
        return row->current_slot != original_slot && schema->key_count ? PHASE_KEY_CHANGE
                                                                       : PHASE_UPDATE;
    /* The delete that get_destination_slot() added is needless if the key still has a row. */
    return original_slot->upserted_key == row->operation.match && original_slot->row_number
               ? PHASE_NONE
               : PHASE_DELETE;
}

/* Returns a prefix of the first key column, which sorts closely enough for index page locality. */
static uint64_t compute_sort_key(const struct table_schema *schema,
                                 const struct row_operation *operation)
{
    const struct value *values = operation->match ? operation->match : operation->values;
    struct span text = get_unquoted_json(values[schema->key[0]]);
    uint64_t prefix = 0;
    int64_t number;

    if (codec_get_kind(schema->columns[schema->key[0]].codec) == CODEC_INTEGER &&
        parse_i64(text, &number))
        return (uint64_t)number ^ (UINT64_C(1) << 63);
    for (size_t i = 0; i < sizeof prefix; i++)
        prefix = prefix << 8 | (i < text.len ? (unsigned char)text.data[i] : 0);
    return prefix;
}

static int compare_sort_entries(const void *left, const void *right)
{
    const struct compaction_sort_entry *a = left;
    const struct compaction_sort_entry *b = right;

    if (a->sort_key != b->sort_key)
        return a->sort_key < b->sort_key ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* Appends the sorted operations of `phase` to `output`. `entries` has room for every row. */
static void append_phase_operations(const struct compactor *compactor,
                                    const struct table_schema *schema, enum compaction_phase phase,
                                    struct compaction_sort_entry *entries,
                                    struct row_operation_list *output)
{
    /* Key changes keep their input order, since one may reuse the key that an earlier one freed. */
    bool sorts_by_key = compactor->sorts_by_key && schema->key_count && phase != PHASE_KEY_CHANGE;
    bool is_sorted = true;
    size_t count = 0;

    for (size_t i = 0; i < compactor->row_count; i++) {
        const struct compacted_row *row = &compactor->rows[i];

        if (row->phase != phase)
            continue;
        entries[count] = (struct compaction_sort_entry){
            sorts_by_key ? compute_sort_key(schema, &row->operation) : row->input_index, row};
        is_sorted &= !count || entries[count - 1].sort_key <= entries[count].sort_key;
        count++;
    }
    if (!is_sorted)
        qsort(entries, count, sizeof *entries, compare_sort_entries);
    for (size_t i = 0; i < count; i++) {
        struct row_operation operation = entries[i].row->operation;

        operation.changes_key = operation.match && operation.values &&
                                (phase == PHASE_KEY_CHANGE || !schema->key_count);
        row_operation_list_append(output, operation);
    }
}

bool compactor_compact(struct compactor *compactor, const struct table_schema *schema,
                       const struct row_operation_list *input, struct row_operation_list *output)
{
    map_clear(&compactor->slots);
    arena_reset(&compactor->arena);
    compactor->row_count = output->count = 0;
    for (size_t i = 0; i < input->count; i++) {
        if (!input->items[i].match)
            compact_insert(compactor, schema, &input->items[i], i);
        else if (!compact_update_or_delete(compactor, schema, &input->items[i], i))
            return false;
    }

    struct compaction_sort_entry *entries =
        arena_alloc(&compactor->arena, compactor->row_count * sizeof *entries);
    for (size_t i = 0; i < compactor->row_count; i++)
        compactor->rows[i].phase = get_row_phase(schema, &compactor->rows[i]);
    for (enum compaction_phase phase = PHASE_DELETE; phase < PHASE_NONE; phase++)
        append_phase_operations(compactor, schema, phase, entries, output);
    return true;
}

void compactor_release(struct compactor *compactor)
{
    map_release(&compactor->slots);
    arena_release(&compactor->arena);
    buf_release(&compactor->scratch);
    free(compactor->rows);
    *compactor = (struct compactor){0};
}
