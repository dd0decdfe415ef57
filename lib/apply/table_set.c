/* Opens tables on the target after checking their owners and renames, and batches their changes. */
#include "apply/table_set.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "base/log.h"

static const char RESYNC_TABLE_MISSING[] = "is missing from the target";

struct table_set {
    struct target *target;
    const struct table_ops *ops;
    const struct apply_policy *policy;
    const struct feed *feed;
    struct ledger *ledger;
    const struct name_mapping *name_mapping;

    struct target_table **tables;
    size_t table_count;
    size_t table_capacity;
    struct map tables_by_id;          /* keyed by table_state.id */
    struct map states_by_target_name; /* the table state that writes to each name on the target */

    struct change_batch batch;
    size_t batch_change_capacity;
    size_t batch_table_capacity;
};

struct table_set *table_set_new(struct target *target, const struct feed *feed,
                                struct ledger *ledger, const struct name_mapping *name_mapping)
{
    struct table_set *set = mem_alloc_zeroed(1, sizeof *set);

    *set = (struct table_set){
        .target = target,
        .ops = target->table_ops,
        .policy = &target->policy,
        .feed = feed,
        .ledger = ledger,
        .name_mapping = name_mapping,
    };
    return set;
}

static void clear_batch(struct change_batch *batch)
{
    while (batch->table_count) {
        struct target_table *table = batch->tables[--batch->table_count];

        table->first_change = table->last_change = NULL;
        table->change_count = 0;
        table->is_copy_pending = false;
    }
    batch->count = 0;
}

void table_set_close_all(struct table_set *set)
{
    clear_batch(&set->batch);
    while (set->table_count) {
        struct target_table *table = set->tables[--set->table_count];

        set->ops->close(set->target, table);
        table_schema_unref(table->schema);
        table_name_release(&table->name);
        free(table->label);
        free(table);
    }
    map_clear(&set->tables_by_id);
    map_clear(&set->states_by_target_name);
}

void table_set_free(struct table_set *set)
{
    table_set_close_all(set);
    map_release(&set->tables_by_id);
    map_release(&set->states_by_target_name);
    free(set->tables);
    free(set->batch.changes);
    free(set->batch.tables);
    free(set);
}

void change_batch_link_change(struct change_batch *batch, size_t *table_capacity,
                              struct row_change *change)
{
    struct target_table *table = change->table;

    change->next = NULL;
    if (!table)
        return;
    if (table->change_count++) {
        table->last_change->next = change;
    } else {
        batch->tables = mem_grow(batch->tables, table_capacity, batch->table_count + 1,
                                 sizeof(struct target_table *));
        batch->tables[batch->table_count++] = table;
        table->first_change = change;
    }
    table->last_change = change;
}

void table_set_add_change(struct table_set *set, struct target_table *table,
                          struct row_change *change)
{
    struct change_batch *batch = &set->batch;

    if (batch->count == set->batch_change_capacity)
        batch->changes = mem_grow(batch->changes, &set->batch_change_capacity, batch->count + 1,
                                  sizeof(struct row_change *));
    batch->changes[batch->count++] = change;
    change->table = table;
    change_batch_link_change(batch, &set->batch_table_capacity, change);
}

/* Moves the resync_reason of `table` into the ledger. Returns true if it had one. */
static bool record_resync_reason(struct table_set *set, struct target_table *table)
{
    const char *reason = table->resync_reason;

    if (reason)
        ledger_mark_stale(set->ledger, table->state, reason);
    table->resync_reason = NULL;
    return reason != NULL;
}

bool table_set_flush(struct table_set *set, struct error *err)
{
    if (set->batch.count && !set->ops->write(set->target, &set->batch, err))
        return false;
    for (size_t i = 0; i < set->batch.table_count; i++)
        record_resync_reason(set, set->batch.tables[i]);
    clear_batch(&set->batch);
    return true;
}

/* Returns the name under which the target has the table. It is borrowed, and unset if it is new. */
static struct table_name get_stored_name(const struct table_state *state)
{
    return (struct table_name){state->target_nspname, state->target_relname};
}

/* Returns the name on the target that --map gives to `schema`. The caller releases it. */
static struct table_name map_schema_name(const struct table_set *set,
                                         const struct table_schema *schema)
{
    return name_mapping_map_table(set->name_mapping, schema->nspname, schema->relname);
}

/* Returns the entry of states_by_target_name for `name`, which holds NULL if the name is free. */
static struct table_state **get_target_name_entry(struct table_set *set, struct table_name name)
{
    char *label = identifier_format_qualified(name.nspname, name.relname);
    void **entry = map_put(&set->states_by_target_name, span_from_text(label));

    free(label);
    return (struct table_state **)entry;
}

static void index_stored_names(struct table_set *set)
{
    for (size_t i = 0; i < set->ledger->table_count; i++) {
        struct table_state *state = set->ledger->tables[i];

        if (state->target_relname)
            *get_target_name_entry(set, get_stored_name(state)) = state;
    }
}

/* Reads what the target has under `name`. One that tracks no owners is assumed to be unchanged. */
static bool read_table_status(struct table_set *set, struct table_state *state,
                              struct table_name name, struct table_status *status,
                              struct error *err)
{
    struct target_table table = {
        .schema = state->schema, .name = name, .state = state, .policy = set->policy};

    if (!set->target->capabilities.tracks_owners) {
        status->exists = table_name_equal(name, get_stored_name(state));
        status->owner = mem_copy_text(set->feed->id);
        return true;
    }
    table.label = identifier_format_qualified(name.nspname, name.relname);

    bool ok = set->ops->inspect(set->target, &table, status, err);
    free(table.label);
    return ok;
}

static bool is_owned_by_feed(const struct table_set *set, const struct table_status *status)
{
    return status->owner && strcmp(status->owner, set->feed->id) == 0;
}

bool table_set_mark_missing_tables(struct table_set *set, struct error *err)
{
    bool ok = true;

    /* If the operator runs the DDL, a table may already have a name that the ledger lacks. */
    for (size_t i = 0; ok && set->policy->runs_ddl && i < set->ledger->table_count; i++) {
        struct table_state *state = set->ledger->tables[i];
        struct table_name name = map_schema_name(set, state->schema);
        struct table_status status = {0};

        if (table_name_equal(name, get_stored_name(state)) && !state->is_unpublished) {
            ok = read_table_status(set, state, name, &status, err);
            if (ok && !status.exists)
                ledger_mark_stale(set->ledger, state, RESYNC_TABLE_MISSING);
        }
        free(status.owner);
        table_name_release(&name);
    }
    return ok;
}

/* Returns the length of the system id in the feed id `owner` if only that differs, else 0. */
static int find_upgraded_system_id(const struct feed *feed, const char *owner)
{
    const char *owner_suffix = owner ? strchr(owner, '/') : NULL;
    const char *feed_suffix = strchr(feed->id, '/');

    return owner_suffix && feed_suffix && *feed->slot && strcmp(owner_suffix, feed_suffix) == 0
               ? (int)(owner_suffix - owner)
               : 0;
}

/* Refuses a table that belongs to the feed `owner`, or if that is NULL, has rows of a user. */
static bool refuse_foreign_table(const struct feed *feed, const struct target_table *table,
                                 const char *owner, struct error *err)
{
    int system_id_length = find_upgraded_system_id(feed, owner);

    if (owner)
        error_set(err, STATUS_PERMANENT, "table %s belongs to another feed, %s", table->label,
                  owner);
    else
        error_set(err, STATUS_PERMANENT, "table %s holds rows that pgcdc did not put there",
                  table->label);
    error_detail(err, "This input is of feed %s: source system, database and slot.", feed->id);
    error_hint(err,
               "Take it over with --replace, share it with --merge, or choose another "
               "table with --map.%s",
               owner && !*feed->slot ? " To backfill, give pgcdc-snapshot the slot with -S." : "");
    if (system_id_length)
        error_hint(err,
                   "If pg_upgrade kept the slot, add --upgraded-from=%.*s to pgcdc-stream once. %s",
                   system_id_length, owner, err->hint);
    return false;
}

/* Fails unless the feed may write to `table`. */
static bool check_table_ownership(struct table_set *set, const struct target_table *table,
                                  const struct table_status *status, struct error *err)
{
    const struct table_state *other = *get_target_name_entry(set, table->name);

    if (status->is_source) {
        error_set(err, STATUS_PERMANENT, "table %s cannot be its own target", table->label);
        return error_hint(err, "Name another database with -d, or another table with --map.");
    }
    if (set->policy->shares_tables) {
        if (table->schema->key_count)
            return true;
        error_set(err, STATUS_PERMANENT, "cannot merge into table %s: it has no key", table->label);
        return error_hint(err, "Give it a primary key on the source, or exclude it with -T.");
    }
    if (other && other != table->state) {
        error_set(err, STATUS_PERMANENT, "tables %s and %s would both go into %s",
                  other->schema->label, table->schema->label, table->label);
        return error_hint(err,
                          "Give each a table of its own with --map, or share it with --merge.");
    }
    return !status->exists || is_owned_by_feed(set, status) || set->policy->takes_over_tables ||
           (!status->owner && status->is_empty) ||
           refuse_foreign_table(set->feed, table, status->owner, err);
}

/*
 * Checks a table whose name differs from transition->old_name. `status` is that of the new name.
 * Sets the table's resync_reason if it cannot be renamed.
 */
static bool plan_table_rename(struct table_set *set, struct target_table *table,
                              const struct table_status *status,
                              struct table_transition *transition, struct error *err)
{
    struct table_state *state = table->state;
    struct table_name mapped_old_name = map_schema_name(set, transition->old_schema);
    bool has_same_mapping = table_name_equal(mapped_old_name, transition->old_name);
    struct table_status old_status = {0};
    bool ok = read_table_status(set, state, transition->old_name, &old_status, err);

    table_name_release(&mapped_old_name);
    free(old_status.owner);
    if (ok && old_status.exists && !has_same_mapping && !state->has_pending_rename) {
        char *old_label =
            identifier_format_qualified(transition->old_name.nspname, transition->old_name.relname);

        error_set(err, STATUS_PERMANENT, "this feed keeps table %s in %s, not in %s",
                  table->schema->label, old_label, table->label);
        free(old_label);
        return error_hint(
            err, "Give the same --map as before; or keep a second copy apart with --name.");
    }
    if (old_status.exists && status->exists)
        table->resync_reason = "was renamed to a name that the target has";
    else if (!old_status.exists && !status->exists)
        table->resync_reason = RESYNC_TABLE_MISSING;
    else if (!old_status.exists)
        transition->old_name = table->name; /* The operator has already renamed it. */
    return ok;
}

/* Completes `transition` from the table's status on the target, or sets its resync_reason. */
static bool plan_table_transition(struct table_set *set, struct target_table *table,
                                  struct table_transition *transition, struct error *err)
{
    const struct apply_policy *policy = set->policy;
    struct table_state *state = table->state;
    struct table_status status = {.needs_is_empty =
                                      !policy->shares_tables && !policy->takes_over_tables};
    bool ok = read_table_status(set, state, table->name, &status, err);

    transition->old_name = get_stored_name(state);
    transition->old_schema = state->target_relname ? state->applied_schema : NULL;
    if (ok && transition->old_schema && !table_name_equal(transition->old_name, table->name)) {
        ok = plan_table_rename(set, table, &status, transition, err);
        status.is_empty |= !table->resync_reason;
    } else if (transition->old_schema && !status.exists) {
        table->resync_reason = RESYNC_TABLE_MISSING;
    } else if (transition->old_schema && status.owner && !is_owned_by_feed(set, &status) &&
               !policy->shares_tables) {
        table->resync_reason = "was taken back from another feed";
    }
    /* A snapshot is about to deliver all rows, so the table can be treated as new. */
    if (table->resync_reason && (transition->is_replacing || transition->is_copying)) {
        table->resync_reason = NULL;
        transition->old_schema = NULL;
        transition->old_name = (struct table_name){0};
    }
    transition->must_claim = !policy->shares_tables && !is_owned_by_feed(set, &status);
    ok = ok && check_table_ownership(set, table, &status, err);
    free(status.owner);
    return ok;
}

static void report_removed_partitions(const struct table_schema *old_schema,
                                      const struct target_table *table)
{
    const struct table_catalog *old_catalog = table_catalog_get_or_empty(old_schema->catalog);
    const struct table_catalog *catalog = table->schema->catalog;

    if (!catalog || table_catalog_has_same_storage(catalog, old_catalog))
        return;
    for (size_t i = 0; i < old_catalog->storage_count; i++) {
        const struct table_storage *leaf = &old_catalog->storage[i];

        if (leaf->oid != old_schema->oid && leaf->relname &&
            !table_catalog_find_storage(catalog, leaf->oid))
            log_notice("partition \"%s\" was dropped or detached; its rows %s table %s",
                       leaf->relname, table->policy->follows_drops ? "are deleted from" : "stay in",
                       table->label);
    }
}

/* Records in the ledger the name and schema that the target's table has after `transition`. */
static void record_applied_transition(struct table_set *set, struct target_table *table,
                                      const struct table_transition *transition)
{
    struct table_state *state = table->state;

    if (transition->old_schema && !transition->is_replacing &&
        transition->old_schema != table->schema)
        report_removed_partitions(transition->old_schema, table);
    if (state->target_relname)
        *get_target_name_entry(set, get_stored_name(state)) = NULL;
    *get_target_name_entry(set, table->name) = state;
    if (state->applied_schema != table->schema || !transition->old_schema ||
        transition->must_claim || !table_name_equal(get_stored_name(state), table->name)) {
        table_state_set_target_name(state, table->name.nspname, table->name.relname);
        state->has_pending_rename = false;
        ledger_mark_dirty(set->ledger, state);
    }
    table_state_set_applied_schema(state, table->schema);
}

static struct target_table *find_or_add_table(struct table_set *set, struct table_state *state)
{
    if (!set->table_count)
        index_stored_names(set);

    struct target_table **entry =
        (struct target_table **)map_put(&set->tables_by_id, MAP_KEY(state->id));
    if (!*entry) {
        *entry = mem_alloc_zeroed(1, sizeof **entry);
        **entry =
            (struct target_table){.state = state, .policy = set->policy, .slot = set->feed->slot};
        set->tables = mem_grow(set->tables, &set->table_capacity, set->table_count + 1,
                               sizeof(struct target_table *));
        set->tables[set->table_count++] = *entry;
    }
    return *entry;
}

bool table_set_open_table(struct table_set *set, struct table_state *state,
                          struct table_open_options options, struct target_table **opened,
                          struct error *err)
{
    struct target_table *table = find_or_add_table(set, state);
    struct table_transition transition = {.is_replacing = options.is_replacing,
                                          .is_copying = options.is_copying};

    *opened = table;
    if (table->schema == state->schema && table->is_open && !options.is_replacing)
        return true;
    if (table->change_count && !table_set_flush(set, err))
        return false;

    /* The driver data may point into the previous schema until open() has replaced it. */
    struct table_schema *previous_schema = table->schema;
    table->schema = table_schema_ref(state->schema);
    table_name_release(&table->name);
    free(table->label);
    table->name = map_schema_name(set, state->schema);
    table->label = identifier_format_qualified(table->name.nspname, table->name.relname);

    bool ok = plan_table_transition(set, table, &transition, err) &&
              (table->resync_reason || set->ops->open(set->target, table, &transition, err));
    table->is_open = ok && !record_resync_reason(set, table);
    if (table->is_open) {
        record_applied_transition(set, table, &transition);
    } else {
        state->has_pending_rename = true;
        *opened = NULL;
        set->ops->close(set->target, table);
        table->driver_data = NULL;
    }
    table_schema_unref(previous_schema);
    return ok;
}
