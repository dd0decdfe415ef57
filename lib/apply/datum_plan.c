#include "apply/datum_plan.h"

#include <stdlib.h>
#include <strings.h>

#include "apply/datum_codec.h"
#include "apply/values.h"
#include "base/log.h"
#include "model/schema_diff.h"

struct planned_datum_column *datum_plan_append(struct datum_plan *plan, const char *name,
                                               struct datum_type type, int old_index)
{
    plan->columns = mem_resize(plan->columns, plan->count + 1, sizeof *plan->columns);
    plan->columns[plan->count] =
        (struct planned_datum_column){mem_copy_text(name), type, .old_index = old_index};
    return &plan->columns[plan->count++];
}

void datum_plan_release(struct datum_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->columns[i].name);
        buf_release(&plan->columns[i].fill);
    }
    free(plan->columns);
}

static int find_existing_column(const struct datum_plan_request *request, const char *name)
{
    for (size_t i = 0; i < request->existing_count; i++)
        if (strcmp(request->existing[i].name, name) == 0)
            return (int)i;
    return -1;
}

static void plan_fill(struct planned_datum_column *planned,
                      const struct datum_plan_request *request, const struct column *column)
{
    struct buf text = {0};
    struct value fill = column_get_missing_value(request->schema, column, &text);

    if (value_is_set(fill) && !request->encode(planned->type, column, fill, &planned->fill)) {
        planned->type = (struct datum_type){0};
        request->encode(planned->type, column, fill, &planned->fill);
    }
    buf_release(&text);
}

static void plan_schema_column(struct datum_plan *plan, const struct datum_plan_request *request,
                               size_t index)
{
    const struct table_schema *old_schema = request->transition->old_schema;
    const struct column *column = &request->schema->columns[index];
    struct planned_datum_column *planned =
        datum_plan_append(plan, column->name, request->get_type(column), -1);
    bool is_history = request->table->policy->appends_changes;
    const struct column *previous = column;

    if (request->transition->is_replacing)
        return;
    if (old_schema && !column->is_metadata) {
        int previous_index = schema_diff_find_old_column(old_schema, request->table->schema, index);

        previous = previous_index < 0 ? NULL : &old_schema->columns[previous_index];
    }
    planned->old_index = previous ? find_existing_column(request, previous->name) : -1;
    if (planned->old_index >= 0)
        planned->type = datum_type_merge(request->existing[planned->old_index].type, planned->type);
    else if (!is_history && old_schema)
        plan_fill(planned, request, column);
    /* As strings, the values of a timestamptz end with Z. */
    if (!is_history && !request->transition->is_copying && previous &&
        planned->type.kind == DATUM_STRING && column_gains_time_zone(previous, column))
        plan->resync_reason = "has a timestamp column that gained a time zone";
}

static bool is_name_taken(const struct datum_plan *plan, const char *name)
{
    for (size_t i = 0; i < plan->count; i++)
        if (strcasecmp(plan->columns[i].name, name) == 0)
            return true;
    return false;
}

/* Keeps an existing column that no planned one continues, under another name if its own is reused.
 */
static void plan_dropped_column(struct datum_plan *plan, const struct existing_column *column,
                                int old_index)
{
    struct buf name = {0};

    for (size_t i = 0; i < plan->count; i++)
        if (plan->columns[i].old_index == old_index)
            return;
    buf_add_text(&name, column->name);
    while (is_name_taken(plan, buf_get_text(&name)))
        buf_add_text(&name, "_dropped");
    datum_plan_append(plan, buf_get_text(&name), column->type, old_index);
    buf_release(&name);
}

struct table_transition datum_plan_adjust_transition(const struct target_table *table,
                                                     const struct table_transition *transition)
{
    struct table_transition adjusted = *transition;

    if (transition->is_replacing && transition->old_schema &&
        partitions_have_kept_rows(table->state))
        adjusted.is_replacing = false;
    return adjusted;
}

void datum_plan_init(struct datum_plan *plan, const struct datum_plan_request *request)
{
    bool keeps_dropped =
        request->table->policy->appends_changes && !request->transition->is_replacing;

    for (size_t i = 0; i < request->schema->column_count; i++)
        plan_schema_column(plan, request, i);
    for (size_t i = 0; keeps_dropped && i < request->existing_count; i++)
        plan_dropped_column(plan, &request->existing[i], (int)i);
}

bool column_check_widening(const struct target_table *table, const struct column *column,
                           struct datum_type type, struct error *err)
{
    if (!datum_type_is_partial(type))
        return error_set(err, STATUS_PERMANENT, "the value of column \"%s\" is not of type %s",
                         column->name, column->type);
    log_warning("column \"%s\" of table %s becomes a string, because the target's type cannot hold "
                "one of its values",
                column->name, table->label);
    return true;
}
