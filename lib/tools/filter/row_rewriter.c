#include "tools/filter/row_rewriter.h"

#include "pipe/rewriter.h"
#include "types/text.h"

struct line_splice {
    struct filter_context *context;
    const struct table_plan *plan;
    struct buf *out;
    const char *copied; /* the input line has been copied or skipped up to here */
    struct error *err;
    bool has_failed; /* `err` is set */
};

static inline const char *get_value_end(struct value value)
{
    return value.data + value.len;
}

/* Copies the input up to `from`, and continues after `to`. */
static inline void skip_bytes(struct line_splice *splice, const char *from, const char *to)
{
    if (from > splice->copied)
        buf_add(splice->out, splice->copied, (size_t)(from - splice->copied));
    splice->copied = to;
}

/* Returns the column name of a member, or of an element of `unchanged`. */
static inline struct value get_field_name(const struct field *field)
{
    return field->name.kind ? field->name : field->value;
}

/* Columns mostly come in the plan's order, so the search starts after the last hit. */
static inline const struct planned_column *find_next_column(const struct line_splice *splice,
                                                            const struct field *field,
                                                            const struct planned_column **next)
{
    const struct table_plan *plan = splice->plan;
    struct value name = get_field_name(field);
    struct span text = name.kind == VALUE_STRING && !name.escaped
                           ? (struct span){name.data + 1, name.len - 2}
                           : value_text(name, &splice->context->scratch);

    for (; *next < plan->columns + plan->column_count; ++*next)
        if (span_equal((struct span){(*next)->name, (*next)->name_len}, text))
            return (*next)++;
    *next = plan->columns;
    return table_plan_find_column(plan, text);
}

static void replace_name(struct line_splice *splice, struct value name, const char *new_name)
{
    skip_bytes(splice, name.data, get_value_end(name));
    text_quote(splice->out, span_from_text(new_name));
}

static inline bool splice_column(struct line_splice *splice, const struct planned_column *column,
                                 const struct field *field)
{
    if (column->new_name)
        replace_name(splice, get_field_name(field), column->new_name);
    if (column->kind == RULE_NONE || !field->name.kind || !value_is_set(field->value))
        return true;
    skip_bytes(splice, field->value.data, get_value_end(field->value));
    splice->has_failed = !planned_column_write_value(splice->context, column, field->value,
                                                     splice->out, splice->err);
    return !splice->has_failed;
}

static void splice_source(struct line_splice *splice, const struct change *change)
{
    for (size_t i = 0; i < change->source.count; i++) {
        struct value value = change->source.items[i].value;

        if (value.data == change->schema.data)
            replace_name(splice, value, splice->plan->new_nspname);
        else if (value.data == change->table.data)
            replace_name(splice, value, splice->plan->new_relname);
    }
}

/* Rewrites the columns of `row`. Returns false if the plan does not know one, or a mask fails. */
static bool splice_row(struct line_splice *splice, const struct fields *row)
{
    const struct planned_column *next = splice->plan->columns;
    bool has_kept_column = false;

    for (size_t i = 0; i < row->count; i++) {
        const struct field *field = &row->items[i];
        const struct planned_column *column = find_next_column(splice, field, &next);

        if (!column)
            return false;
        if (column->kind != RULE_DROP) {
            if (!splice_column(splice, column, field))
                return false;
            has_kept_column = true;
        } else if (has_kept_column) {
            skip_bytes(splice, get_value_end(field[-1].value), get_value_end(field->value));
        } else {
            skip_bytes(splice, get_field_name(field).data,
                       i + 1 < row->count ? get_field_name(field + 1).data
                                          : get_value_end(field->value));
        }
    }
    return true;
}

static bool is_key_removed(const struct line_splice *splice, const struct fields *key)
{
    const struct planned_column *next = splice->plan->columns;

    for (size_t i = 0; i < key->count; i++) {
        const struct planned_column *column = find_next_column(splice, &key->items[i], &next);

        if (column && column->kind >= RULE_MASK)
            return true;
    }
    return false;
}

static const struct fields *find_row_at(const struct change *change, const char *start)
{
    return start == change->key.whole.data          ? &change->key
           : start == change->before.whole.data     ? &change->before
           : start == change->after.whole.data      ? &change->after
           : start == change->unchanged.whole.data  ? &change->unchanged
           : start == change->moved_to.whole.data   ? &change->moved_to
           : start == change->moved_from.whole.data ? &change->moved_from
                                                    : NULL;
}

static bool splice_change(struct line_splice *splice, const struct change *change)
{
    bool has_lost_key = is_key_removed(splice, &change->key);

    for (const struct field *field = change->members.items;
         field < change->members.items + change->members.count; field++) {
        const struct fields *row =
            value_is_set(field->value) ? find_row_at(change, field->value.data) : NULL;
        bool is_whole = row == &change->after || row == &change->unchanged ||
                        (row == &change->before && splice->plan->identity_full);

        /* The remaining columns of a key would match other rows too, so they are removed. */
        if (row && has_lost_key && !is_whole) {
            skip_bytes(splice, field->value.data, get_value_end(field->value));
            buf_add_text(splice->out, "null");
        } else if (row && !splice_row(splice, row)) {
            return false;
        } else if (splice->plan->is_renamed && field->value.data == change->source.whole.data) {
            splice_source(splice, change);
        }
    }
    skip_bytes(splice, change->line.data + change->line.len, NULL);
    buf_add_char(splice->out, '\n');
    return true;
}

bool row_rewriter_write_change(struct filter_context *context, struct table_plan *plan,
                               const struct change *change, struct buf *out, struct error *err)
{
    size_t start = out->len;

    if (!plan->rewrites_rows) {
        rewriter_copy_change(change, out);
        return true;
    }
    for (;;) {
        struct line_splice splice = {context, plan, out, change->line.data, err, false};

        if (splice_change(&splice, change))
            return true;
        out->len = start;
        if (splice.has_failed)
            return error_context(err, "table %s", plan->label);
        if (!table_plan_add_row_columns(context, plan, change, err))
            return false;
    }
}
