#include "tools/filter/row_selector.h"

#include "format/tokenizer.h"
#include "tools/filter/copy_detection.h"
#include "tools/filter/row_rewriter.h"

#define NULL_JSON ((struct span){"null", 4})

/* How an output line differs from its input line. */
struct change_edit {
    char op;
    struct span before;   /* empty to keep it */
    bool ends_key_change; /* it loses moved_to or moved_from */
};

static enum row_match match_row(struct row_selector *selector, const struct table_plan *plan,
                                const struct change *change, const struct fields *row)
{
    struct row_values values = {row, row == &change->moved_from ? row : &change->key,
                                &change->unchanged};
    enum row_match match = ROW_INCLUDED;

    for (size_t i = 0; match != ROW_EXCLUDED && i < plan->condition_count; i++) {
        enum row_match other =
            row_condition_evaluate(plan->conditions[i], &values, &selector->scratch);

        match = other < match ? other : match;
    }
    return match;
}

/* Returns the JSON of a member of `change` after `edit`, or nothing if the member is removed. */
static struct span edit_member(const struct change *change, const struct field *member,
                               const struct change_edit *edit)
{
    bool loses_new_row = edit->op == 'd' && (change->op != 'd' || edit->ends_key_change);

    if (NAME_EQUALS(member->name, "op"))
        return span_from_text(edit->op == 'c' ? "\"c\"" : edit->op == 'u' ? "\"u\"" : "\"d\"");
    if (NAME_EQUALS(member->name, "before") && edit->before.len)
        return edit->before;
    if (NAME_EQUALS(member->name, "after") && loses_new_row)
        return NULL_JSON;
    if ((loses_new_row && NAME_EQUALS(member->name, "unchanged")) ||
        (edit->ends_key_change &&
         (NAME_EQUALS(member->name, "moved_to") || NAME_EQUALS(member->name, "moved_from"))))
        return (struct span){0};
    return value_json(member->value);
}

/* Returns true if `edit` turns an update into a delete, and the rules drop deletes. */
static bool is_dropped_delete(const struct row_selector *selector, const struct change *change,
                              const struct change_edit *edit)
{
    return edit->op == 'd' && (change->op == 'u' || edit->ends_key_change) &&
           selector->context->rules.drops_op['d'];
}

static bool write_edited(struct row_selector *selector, struct table_plan *plan,
                         const struct change *change, struct change_edit edit, struct buf *out,
                         struct error *err)
{
    struct buf *line = &selector->edited_line;

    if (is_dropped_delete(selector, change, &edit))
        return true;
    if (edit.op == change->op && !edit.ends_key_change &&
        (!edit.before.len || span_equal(edit.before, value_json(change->before.whole))))
        return row_rewriter_write_change(selector->context, plan, change, out, err);
    line->len = 0;
    for (size_t i = 0; i < change->members.count; i++) {
        struct span json = edit_member(change, &change->members.items[i], &edit);

        if (!json.len)
            continue;
        buf_add_char(line, line->len ? ',' : '{');
        buf_add_span(line, value_json(change->members.items[i].name));
        buf_add_char(line, ':');
        buf_add_span(line, json);
    }
    buf_add_char(line, '}');
    return change_scan(&selector->edited, buf_get_span(line), err) &&
           row_rewriter_write_change(selector->context, plan, &selector->edited, out, err);
}

/* Excludes the row and returns true if a later snapshot makes every sink skip `change` anyway. */
static bool exclude_replaced_row(const struct table_plan *plan, const struct change *change,
                                 enum row_match *match)
{
    *match = ROW_EXCLUDED;
    return change->position.commit_lsn < plan->snapshot_lsn;
}

static bool exclude_undecided_row(const struct table_plan *plan, const struct change *change,
                                  bool is_old_row, enum row_match *match, struct error *err)
{
    if (exclude_replaced_row(plan, change, match))
        return true;
    error_set(
        err, STATUS_PERMANENT, "cannot evaluate --where on a change of table %s: %s", plan->label,
        is_old_row ? "it has neither a key nor the whole old row"
                   : "it lacks a value that the condition needs, such as an unchanged TOAST value");
    return error_hint(err,
                      "Run \"ALTER TABLE %s REPLICA IDENTITY FULL\" on the source, also for each "
                      "partition. Then run pgcdc-stream once with --snapshot=always.",
                      plan->label);
}

/* Sets the match of the row that an update or a delete replaces. Only a key makes doubt harmless.
 */
static bool match_old_row(struct row_selector *selector, const struct table_plan *plan,
                          const struct change *change, enum row_match *match, struct error *err)
{
    *match = match_row(selector, plan, change, &change->before);
    return *match != ROW_UNDECIDED || value_is_set(change->key.whole) ||
           exclude_undecided_row(plan, change, true, match, err);
}

/* Returns the first column of the key of `change` whose text would pass unchanged, or NULL. */
static const struct planned_column *find_exposed_key_column(const struct filter_context *context,
                                                            const struct table_plan *plan,
                                                            const struct change *change)
{
    struct filter_table table = {.nspname = plan->nspname, .relname = plan->relname};

    for (const struct planned_column *column = plan->columns;
         column < plan->columns + plan->column_count; column++) {
        if (column->is_opaque)
            continue;

        struct value value = fields_get(&change->key, column->name);
        if (value_is_set(value) && value.kind != VALUE_NUMBER &&
            copy_detection_is_undecided(context, &table, column))
            return column;
    }
    return NULL;
}

/* Fails if the delete of a row that may be excluded would reveal a key such as an email address. */
static bool check_key_exposure(const struct row_selector *selector, const struct table_plan *plan,
                               const struct change *change, enum row_match *match,
                               struct error *err)
{
    const struct planned_column *column = find_exposed_key_column(selector->context, plan, change);

    if (!column || exclude_replaced_row(plan, change, match))
        return true;
    error_set(err, STATUS_PERMANENT,
              "--where would reveal key column \"%s\" of an excluded row of table %s", column->name,
              plan->label);
    error_detail(err, "Without the old row, each such update or delete becomes a delete by key.");
    return error_hint(err,
                      "If the column is not confidential, add --pass %s.%s. Otherwise mask or hash "
                      "it; or set REPLICA IDENTITY FULL, and run pgcdc-stream once with "
                      "--snapshot=always.",
                      plan->label, column->name);
}

static bool write_delete(struct row_selector *selector, struct table_plan *plan,
                         const struct change *change, bool ends_key_change, struct buf *out,
                         struct error *err)
{
    struct change_edit edit = {.op = 'd', .ends_key_change = ends_key_change};
    enum row_match match;

    if (!match_old_row(selector, plan, change, &match, err) ||
        (match == ROW_UNDECIDED && !is_dropped_delete(selector, change, &edit) &&
         !check_key_exposure(selector, plan, change, &match, err)))
        return false;
    if (match == ROW_UNDECIDED || !value_is_set(change->before.whole))
        edit.before = value_json(change->key.whole);
    return match == ROW_EXCLUDED || write_edited(selector, plan, change, edit, out, err);
}

/* Writes a row that the target lacks. Only an update may omit values, which a sink then repairs. */
static bool write_entering_row(struct row_selector *selector, struct table_plan *plan,
                               const struct change *change, struct buf *out, struct error *err)
{
    struct change_edit edit = {change->unchanged.count ? 'u' : 'c', NULL_JSON, true};

    return write_edited(selector, plan, change, edit, out, err);
}

static bool write_update(struct row_selector *selector, struct table_plan *plan,
                         const struct change *change, struct buf *out, struct error *err)
{
    struct change_edit edit = {.op = 'u'};
    enum row_match old_match;

    if (!match_old_row(selector, plan, change, &old_match, err))
        return false;
    if (old_match == ROW_EXCLUDED)
        return write_entering_row(selector, plan, change, out, err);
    if (old_match == ROW_UNDECIDED)
        edit.before = NULL_JSON;
    return write_edited(selector, plan, change, edit, out, err);
}

/* Writes the insert of a key change, after its pending delete if that came directly before. */
static bool write_key_change(struct row_selector *selector, struct table_plan *plan,
                             const struct change *insert, bool is_included, struct buf *out,
                             struct error *err)
{
    const struct change *deletion = &selector->pending;
    enum row_match old_match;

    if (selector->pending_plan == plan &&
        span_equal(value_json(deletion->key.whole), value_json(insert->moved_from.whole))) {
        selector->pending_plan = NULL;
        old_match = match_row(selector, plan, deletion, &deletion->before);
        if (!write_delete(selector, plan, deletion, !is_included, out, err))
            return false;
    } else {
        old_match = match_row(selector, plan, insert, &insert->moved_from);
        if (!row_selector_flush(selector, out, err))
            return false;
    }
    if (!is_included)
        return true;
    return old_match == ROW_EXCLUDED
               ? write_entering_row(selector, plan, insert, out, err)
               : row_rewriter_write_change(selector->context, plan, insert, out, err);
}

static bool defer_delete(struct row_selector *selector, struct table_plan *plan,
                         const struct change *change, struct error *err)
{
    selector->pending_plan = plan;
    selector->pending_line.len = 0;
    buf_add_span(&selector->pending_line, change->line);
    return change_scan(&selector->pending, buf_get_span(&selector->pending_line), err);
}

bool row_selector_write_change(struct row_selector *selector, struct table_plan *plan,
                               const struct change *change, struct buf *out, struct error *err)
{
    bool continues_key_change = change->op == 'c' && value_is_set(change->moved_from.whole);

    if (!continues_key_change && !row_selector_flush(selector, out, err))
        return false;
    if (change->op == 'd')
        return value_is_set(change->moved_to.whole)
                   ? defer_delete(selector, plan, change, err)
                   : write_delete(selector, plan, change, false, out, err);

    enum row_match match = match_row(selector, plan, change, &change->after);

    if (match == ROW_UNDECIDED && !exclude_undecided_row(plan, change, false, &match, err))
        return false;
    if (continues_key_change)
        return write_key_change(selector, plan, change, match == ROW_INCLUDED, out, err);
    if (change->op == 'u')
        return match == ROW_INCLUDED ? write_update(selector, plan, change, out, err)
                                     : write_delete(selector, plan, change, false, out, err);
    if (change->op == 'r')
        plan->snapshot_row_counts[match == ROW_INCLUDED]++;
    return match == ROW_EXCLUDED ||
           row_rewriter_write_change(selector->context, plan, change, out, err);
}

bool row_selector_flush(struct row_selector *selector, struct buf *out, struct error *err)
{
    struct table_plan *plan = selector->pending_plan;

    selector->pending_plan = NULL;
    return !plan || write_delete(selector, plan, &selector->pending, false, out, err);
}

void row_selector_release(struct row_selector *selector)
{
    condition_scratch_release(&selector->scratch);
    buf_release(&selector->edited_line);
    change_release(&selector->edited);
    buf_release(&selector->pending_line);
    change_release(&selector->pending);
}
