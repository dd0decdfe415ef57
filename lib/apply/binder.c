/* Tracks the schema lines of the input, and validates and indexes the values of each change. */
#include "apply/binder.h"

#include <stdlib.h>

#include "apply/schema_inference.h"
#include "format/scanner.h"
#include "types/text.h"

enum { MAX_SHOWN_NAME_BYTES = 80 };

/* The entry of one table name. */
struct binder_table {
    struct input_schema *current;
    struct binder_table *next;
};

struct binder {
    bool infers_schemas;
    bool marks_partial_deletes; /* the key change buffer needs the deletes of partial key changes */
    struct binder_table *tables; /* allocated in `table_arena` */
    size_t table_count;
    struct map tables_by_name;
    struct arena table_arena;
    struct input_schema *last_used; /* by the previous change; or NULL */
    struct input_schema *retired;
    struct buf map_key;
    struct buf scratch[2];
};

struct binder *binder_new(const struct apply_policy *policy)
{
    struct binder *binder = mem_alloc_zeroed(1, sizeof *binder);

    binder->infers_schemas = policy->infers_schemas;
    binder->marks_partial_deletes = policy->versions_rows;
    return binder;
}

void binder_free(struct binder *binder)
{
    binder_retire_schemas(binder);
    input_schema_free_list(binder->retired);
    map_release(&binder->tables_by_name);
    arena_release(&binder->table_arena);
    buf_release(&binder->map_key);
    buf_release(&binder->scratch[0]);
    buf_release(&binder->scratch[1]);
    free(binder);
}

static struct span build_table_key(struct binder *binder, struct span nspname, struct span relname)
{
    binder->map_key.len = 0;
    buf_add_span(&binder->map_key, nspname);
    buf_add_char(&binder->map_key, '\0');
    buf_add_span(&binder->map_key, relname);
    return buf_get_span(&binder->map_key);
}

static void retire_schema(struct binder *binder, struct input_schema *input_schema)
{
    input_schema->next_retired = binder->retired;
    binder->retired = input_schema;
    binder->last_used = NULL;
}

struct input_schema *binder_add_schema(struct binder *binder, const struct table_schema *schema,
                                       struct error *err)
{
    if (binder->table_count > EVENT_MAX_TABLES) {
        error_set(err, STATUS_PERMANENT, "more than the limit of %d tables", EVENT_MAX_TABLES);
        error_hint(err, "Spread them over several slots.");
        return NULL;
    }

    struct input_schema *added = mem_alloc_zeroed(1, sizeof *added);
    added->schema = table_schema_ref(schema);
    added->column_hints = mem_alloc_zeroed(schema->column_count, sizeof *added->column_hints);
    for (size_t i = 0; i < schema->column_count; i++)
        added->column_hints[i] = i;

    struct span key =
        build_table_key(binder, span_from_text(schema->nspname), span_from_text(schema->relname));
    struct binder_table **entry = (struct binder_table **)map_put(&binder->tables_by_name, key);
    if (*entry) {
        retire_schema(binder, (*entry)->current);
    } else {
        *entry = arena_alloc(&binder->table_arena, sizeof **entry);
        (*entry)->next = binder->tables;
        binder->tables = *entry;
        binder->table_count++;
    }
    (*entry)->current = added;
    return added;
}

struct input_schema *binder_find_schema(struct binder *binder, struct span nspname,
                                        struct span relname)
{
    const struct binder_table *table =
        map_get(&binder->tables_by_name, build_table_key(binder, nspname, relname));

    return table ? table->current : NULL;
}

void binder_retire_schemas(struct binder *binder)
{
    for (; binder->tables; binder->tables = binder->tables->next)
        retire_schema(binder, binder->tables->current);
    binder->table_count = 0;
    map_clear(&binder->tables_by_name);
    arena_reset(&binder->table_arena);
}

void binder_collect_retired(struct binder *binder, struct input_schema **list)
{
    while (binder->retired) {
        struct input_schema *input_schema = binder->retired;

        binder->retired = input_schema->next_retired;
        input_schema->next_retired = *list;
        *list = input_schema;
    }
}

void input_schema_free_list(struct input_schema *list)
{
    for (struct input_schema *next; list; list = next) {
        next = list->next_retired;
        table_schema_unref(list->schema);
        free(list->column_hints);
        free(list->decision.projection);
        free(list);
    }
}

/* Returns the printf precision with which an error message shows the JSON string `name`. */
static int get_shown_length(struct value name)
{
    return name.len > MAX_SHOWN_NAME_BYTES ? MAX_SHOWN_NAME_BYTES : (int)name.len;
}

static inline bool is_column_name(struct value name, const struct column *column)
{
    if (name.escaped)
        return value_spells(name, column->name_span);
    return name.len == column->name_span.len + 2 &&
           memcmp(name.data + 1, column->name, name.len - 2) == 0;
}

/* Sets *index to the column `name`. The search starts at *index, and wraps around. */
static bool find_column_index(const struct table_schema *schema, struct value name, size_t *index,
                              struct error *err)
{
    for (size_t attempt = 0; attempt < schema->column_count; attempt++) {
        if (is_column_name(name, &schema->columns[*index]))
            return true;
        *index = *index + 1 < schema->column_count ? *index + 1 : 0;
    }
    error_set(err, STATUS_PERMANENT, "the schema line of table %s has no column %.*s",
              schema->label, get_shown_length(name), name.data);
    return error_hint(err, "A filter that adds or renames a column must do so in that line too.");
}

/* Stores each field of `row` in `values`, by column. Uses and updates `column_hints` unless NULL.
 */
static bool bind_fields(const struct table_schema *schema, const struct fields *row,
                        size_t *column_hints, struct value *values, struct error *err)
{
    size_t index = 0;

    for (size_t i = 0; i < row->count; i++) {
        bool has_hint = column_hints && i < schema->column_count;

        index = has_hint ? column_hints[i] : index;
        if (!find_column_index(schema, row->items[i].name, &index, err))
            return false;
        if (has_hint)
            column_hints[i] = index;
        values[index] = row->items[i].value;
    }
    return true;
}

static struct value *allocate_absent_row(const struct table_schema *schema, struct arena *arena)
{
    size_t size = schema->column_count * sizeof(struct value);

    return memset(arena_alloc(arena, size), 0, size);
}

static inline bool has_absent_value(const struct table_schema *schema, const struct value *values)
{
    bool has_absent = false;

    for (size_t i = 0; i < schema->column_count; i++)
        has_absent |= values[i].kind == VALUE_ABSENT;
    return has_absent;
}

/* Sets to null the absent values, which a filter removed, unless `unchanged` names their column. */
static void set_filtered_values_to_null(const struct table_schema *schema,
                                        const struct fields *unchanged, struct value *values)
{
    for (size_t i = 0; i < schema->column_count; i++) {
        bool is_filtered = values[i].kind == VALUE_ABSENT;

        for (size_t u = 0; is_filtered && unchanged && u < unchanged->count; u++)
            is_filtered = !value_spells(unchanged->items[u].value, schema->columns[i].name_span);
        if (is_filtered)
            values[i] = NULL_VALUE;
    }
}

/* Fails if `values`, which may be NULL, lacks a key column. */
static bool validate_key_values(const struct table_schema *schema, const struct value *values,
                                struct error *err)
{
    for (size_t k = 0; values && !schema->key_is_unverified && k < schema->key_count; k++)
        if (!value_is_set(values[schema->key[k]]))
            return error_set(err, STATUS_PERMANENT, "a change of table %s lacks key column \"%s\"",
                             schema->label, schema->columns[schema->key[k]].name);
    return true;
}

/* Fails if a string in `values`, which may be NULL, has an escape that is not valid in text. */
static bool validate_unicode_escapes(const struct table_schema *schema, const struct value *values,
                                     struct buf *scratch, struct error *err)
{
    for (size_t i = 0; values && i < schema->column_count; i++) {
        scratch->len = 0;
        if (value_is_set(values[i]) && !schema->columns[i].embedded &&
            !text_unescape(scratch, value_json(values[i])))
            return error_set(err, STATUS_PERMANENT,
                             "column \"%s\" of table %s has \\u0000 or half a surrogate pair, "
                             "which is not text",
                             schema->columns[i].name, schema->label);
    }
    return true;
}

static bool bind_new_row(const struct change *scanned, const struct input_schema *input_schema,
                         struct row_change *change, struct error *err)
{
    const struct table_schema *schema = input_schema->schema;

    if (!bind_fields(schema, &scanned->after, input_schema->column_hints, change->values, err))
        return false;
    if (!has_absent_value(schema, change->values))
        return true;
    if (!bind_fields(schema, &scanned->key, NULL, change->values, err))
        return false;
    if (scanned->op != 'u' || !schema->key_count)
        set_filtered_values_to_null(schema, scanned->op == 'r' ? NULL : &scanned->unchanged,
                                    change->values);
    change->is_partial = has_absent_value(schema, change->values);
    return true;
}

static bool bind_deleted_row(const struct change *scanned, const struct table_schema *schema,
                             struct value *values, struct error *err)
{
    return bind_fields(schema, &scanned->before, NULL, values, err) &&
           bind_fields(schema, &scanned->key, NULL, values, err);
}

/* Binds `before` if it is the whole old row: without a key, or under REPLICA IDENTITY FULL. */
static bool bind_old_row(const struct change *scanned, struct bound_change *bound,
                         struct arena *arena, struct error *err)
{
    const struct input_schema *input_schema = bound->input_schema;
    const struct table_schema *schema = input_schema->schema;

    if ((scanned->op != 'u' && scanned->op != 'd') || (schema->key_count && !schema->identity_full))
        return true;
    if (!value_is_set(scanned->before.whole))
        return schema->key_count ||
               error_set(err, STATUS_PERMANENT, "a change of table %s needs a key or \"before\"",
                         schema->label);
    bound->old_row = allocate_absent_row(schema, arena);
    if (!bind_fields(schema, &scanned->before, input_schema->column_hints, bound->old_row, err))
        return false;
    /* A partition may have a key of its own, which is then all that the server sends. */
    if (scanned->before.count < schema->column_count && !value_is_set(scanned->partition))
        set_filtered_values_to_null(schema, NULL, bound->old_row);
    if (!schema->key_count)
        bound->change.old_values = bound->old_row;
    return true;
}

/* Fills `bound` with the values of `scanned`, indexed by the columns of `input_schema`. */
static bool bind_values(struct binder *binder, const struct change *scanned,
                        struct input_schema *input_schema, struct bound_change *bound,
                        struct arena *arena, struct error *err)
{
    const struct table_schema *schema = input_schema->schema;
    const struct fields *other_key = scanned->op == 'd' ? &scanned->moved_to : &scanned->moved_from;
    struct row_change *change = &bound->change;

    bound->input_schema = input_schema;
    if (scanned->op == 't')
        return true;
    change->values = allocate_absent_row(schema, arena);
    if (scanned->op == 'd' ? !bind_deleted_row(scanned, schema, change->values, err)
                           : !bind_new_row(scanned, input_schema, change, err))
        return false;
    if (!bind_old_row(scanned, bound, arena, err))
        return false;
    if (other_key->count && schema->key_count) {
        change->is_partial |=
            binder->marks_partial_deletes && scanned->op == 'd' && scanned->unchanged.count;
        change->old_values = allocate_absent_row(schema, arena);
        if (!bind_fields(schema, other_key, NULL, change->old_values, err))
            return false;
    }
    change->is_predecessor_lost = change->is_partial && change_is_doubtful(scanned);
    if (!validate_key_values(schema, change->values, err) ||
        !validate_key_values(schema, change->old_values, err))
        return false;
    return !scanned->has_unicode_escape ||
           (validate_unicode_escapes(schema, change->values, &binder->scratch[0], err) &&
            validate_unicode_escapes(schema, change->old_values, &binder->scratch[0], err));
}

static struct input_schema *find_schema_of_change(struct binder *binder,
                                                  const struct change *scanned)
{
    struct span nspname = value_text(scanned->schema, &binder->scratch[0]);
    struct span relname = value_text(scanned->table, &binder->scratch[1]);
    const struct table_schema *last = binder->last_used ? binder->last_used->schema : NULL;

    if (!last || !span_equals_text(relname, last->relname) ||
        !span_equals_text(nspname, last->nspname))
        binder->last_used = binder_find_schema(binder, nspname, relname);
    return binder->last_used;
}

static void set_missing_schema_error(const struct change *scanned, struct error *err)
{
    error_set(err, STATUS_PERMANENT, "no schema line describes table %.*s.%.*s",
              get_shown_length(scanned->schema), scanned->schema.data,
              get_shown_length(scanned->table), scanned->table.data);
    error_hint(err, "Let control lines through filters, as in jq -c 'select(.ctl or ...)', "
                    "and rename tables with --map.");
}

/* Fills `bound` with the members of `scanned` that do not depend on a schema. */
static inline void init_bound_change(struct bound_change *bound, const struct change *scanned)
{
    *bound = (struct bound_change){.change = {.position = scanned->position,
                                              .ts_ms = scanned->ts_ms,
                                              .xid = scanned->xid,
                                              .partition = scanned->partition,
                                              .line = scanned->line,
                                              .op = scanned->op}};
}

/* Adds a schema with the columns of `previous`, which may be NULL, and those of `scanned`. */
static struct input_schema *add_inferred_schema(struct binder *binder,
                                                const struct table_schema *previous,
                                                const struct change *scanned, struct error *err)
{
    struct table_schema *schema = schema_infer_from_change(previous, scanned, err);
    struct input_schema *added = schema ? binder_add_schema(binder, schema, err) : NULL;

    table_schema_unref(schema);
    return added;
}

struct bound_change *binder_bind_change(struct binder *binder, const struct change *scanned,
                                        struct arena *arena, struct error *err)
{
    struct bound_change *bound = arena_alloc(arena, sizeof *bound);

    init_bound_change(bound, scanned);
    if (scanned->op == 'm')
        return bound;

    struct input_schema *input_schema = find_schema_of_change(binder, scanned);
    const struct table_schema *schema = input_schema ? input_schema->schema : NULL;
    /* A truncate has no key, so a schema that was inferred from one must be replaced. */
    bool lacks_key = schema && schema->is_inferred && !schema->key_count && scanned->key.count;

    if (schema && !lacks_key && bind_values(binder, scanned, input_schema, bound, arena, err))
        return bound;
    if (!binder->infers_schemas || (schema && !schema->is_inferred)) {
        if (!schema)
            set_missing_schema_error(scanned, err);
        return NULL;
    }
    error_clear(err);
    init_bound_change(bound, scanned);
    input_schema = add_inferred_schema(binder, schema, scanned, err);
    return input_schema && bind_values(binder, scanned, input_schema, bound, arena, err) ? bound
                                                                                         : NULL;
}
