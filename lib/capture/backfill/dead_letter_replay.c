/* Collects the distinct keys of each table from a dead-letter file. */
#include "capture/backfill/dead_letter_replay.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/map.h"
#include "format/line_reader.h"

struct replayed_table {
    const struct table_schema *schema;
    struct key_list keys;
    struct map key_set;  /* the JSON of each of `keys` */
    bool needs_snapshot; /* a dead letter has no usable key */
};

struct replay_plan {
    struct replayed_table *tables;
    struct map tables_by_name;
    size_t unmatched_count; /* of the dead letters that belong to none of `tables` */
    struct change scanned;
    struct buf scratch;
};

/* Adds the key of `change` to `table`. Returns false if it lacks a scalar for a key column. */
static bool add_key(struct replayed_table *table, const struct change *change, struct buf *scratch)
{
    const struct table_schema *schema = table->schema;
    struct span key_json = value_json(change->key.whole);

    if (!schema->key_count || !change->key.count)
        return false;
    if (map_get(&table->key_set, key_json))
        return true;

    char **texts = mem_alloc_zeroed(schema->key_count, sizeof *texts);
    bool is_usable = true;

    for (size_t k = 0; is_usable && k < schema->key_count; k++) {
        struct value value = fields_get(&change->key, schema->columns[schema->key[k]].name);

        is_usable = value_is_set(value) && value.kind <= VALUE_STRING;
        if (is_usable) {
            struct span text = value_text(value, scratch);

            texts[k] = mem_copy_span(text.data, text.len);
        }
    }
    if (is_usable) {
        key_list_append(&table->keys, (struct text_list){(const char **)texts, schema->key_count});
        *map_put(&table->key_set, key_json) = table;
    }
    for (size_t k = 0; k < schema->key_count; k++)
        free(texts[k]);
    free(texts);
    return is_usable;
}

static bool add_line(struct replay_plan *plan, struct span line, struct error *err)
{
    if (!change_scan(&plan->scanned, line, err))
        return false;
    if (plan->scanned.kind != LINE_CHANGE)
        return true;
    plan->scratch.len = 0;
    change_append_table_key(&plan->scanned, &plan->scratch);

    struct replayed_table *table = map_get(&plan->tables_by_name, buf_get_span(&plan->scratch));
    if (!table)
        plan->unmatched_count++;
    else if (!add_key(table, &plan->scanned, &plan->scratch))
        table->needs_snapshot = true;
    return true;
}

static bool read_dead_letters(struct replay_plan *plan, const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct line_reader reader;
    struct span line;
    bool ok = true;

    if (fd < 0)
        return error_errno(err, "could not open \"%s\"", path);
    line_reader_init(&reader, fd, DEFAULT_MAX_LINE);
    while (ok && !reader.ended) {
        ok = line_reader_fill(&reader, err);
        while (ok && line_reader_next_line(&reader, &line))
            ok = add_line(plan, line, err) ||
                 error_context(err, "line %" PRIu64 " of \"%s\"", reader.line_number, path);
    }
    line_reader_release(&reader);
    close(fd);
    return ok;
}

/* Sends the request for those of the plan's `table_count` tables that have dead letters. */
static bool request_planned_rows(struct db *db, const struct replay_plan *plan, size_t table_count,
                                 struct backfill_client_options options, struct error *err)
{
    struct backfill_target *targets = mem_alloc_zeroed(table_count, sizeof *targets);

    options.targets = targets;
    for (size_t i = 0; i < table_count; i++) {
        const struct replayed_table *table = &plan->tables[i];

        if (table->needs_snapshot)
            log_notice("table %s has a dead letter without a usable key, so it is copied whole",
                       table->schema->label);
        if (table->needs_snapshot || table->keys.count)
            targets[options.target_count++] = (struct backfill_target){
                table->schema, table->needs_snapshot ? BACKFILL_SNAPSHOT : BACKFILL_KEYS,
                &table->keys};
    }

    bool ok = !options.target_count || backfill_client_start(db, &options, err);
    free(targets);
    return ok;
}

bool dead_letter_replay_request(struct db *db, const char *path,
                                const struct catalog_snapshot *tables,
                                struct backfill_client_options options, struct error *err)
{
    struct replay_plan plan = {.tables =
                                   mem_alloc_zeroed(tables->table_count, sizeof *plan.tables)};

    for (size_t i = 0; i < tables->table_count; i++) {
        const struct table_schema *schema = plan.tables[i].schema = tables->tables[i];

        plan.scratch.len = 0;
        buf_add(&plan.scratch, schema->nspname, strlen(schema->nspname) + 1);
        buf_add_text(&plan.scratch, schema->relname);
        *map_put(&plan.tables_by_name, buf_get_span(&plan.scratch)) = &plan.tables[i];
    }

    bool ok = read_dead_letters(&plan, path, err) &&
              request_planned_rows(db, &plan, tables->table_count, options, err);
    if (ok && plan.unmatched_count) {
        error_set(err, STATUS_PERMANENT, "%zu of the dead letters in \"%s\" cannot be replayed",
                  plan.unmatched_count, path);
        error_detail(err, "They are messages, or name a table that is not among the selected "
                          "tables of the slot. The others were requested.");
        ok = error_hint(err, "Keep the file, and pass those lines to their receiver.");
    }
    for (size_t i = 0; i < tables->table_count; i++) {
        key_list_release(&plan.tables[i].keys);
        map_release(&plan.tables[i].key_set);
    }
    map_release(&plan.tables_by_name);
    change_release(&plan.scanned);
    buf_release(&plan.scratch);
    free(plan.tables);
    return ok;
}
