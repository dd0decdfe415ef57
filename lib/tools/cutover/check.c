#include "tools/cutover/check.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "pg/roles.h"
#include "pg/slot.h"
#include "tools/cutover/write_block.h"
#include "tools/schema/compare.h"
#include "tools/sequence_comparison.h"
#include "tools/table_printer.h"
#include "tools/verify/verify.h"

/* Unlogged tables and large objects are copied while writes wait, so their size is limited. */
#define MAX_COPIED_SIZE (16 * MIB)
enum { MAX_LISTED_DIFFERENCES = 20 };

static const char SQL_FILTERED_TABLES[] =
    "SELECT prrelid::regclass FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid"
    " WHERE pubname = $1 AND coalesce(to_jsonb(r)->>'prqual', to_jsonb(r)->>'prattrs') IS NOT NULL";

static const char SQL_SERVER_STATUS[] =
    "SELECT coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace"
    "  WHERE nspname = '" STATE_SCHEMA "'), has_database_privilege(current_database(), 'CREATE')),"
    " has_database_privilege(current_database(), 'CREATE'), current_setting('wal_level') = "
    "'logical',"
    " (SELECT count(*) FROM pg_largeobject_metadata WHERE NOT pg_has_role(lomowner, 'USAGE')),"
    " EXISTS (SELECT FROM pg_replication_slots s JOIN pg_stat_activity a ON a.pid = s.active_pid"
    "  JOIN pg_roles r ON r.oid = a.usesysid WHERE s.slot_name = $1"
    "  AND NOT current_setting('is_superuser')::bool AND (r.rolsuper"
    "   OR NOT (pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE'))))";

/* The result columns of SQL_SERVER_STATUS. */
enum {
    CAN_CREATE_VIEW,
    CAN_CREATE_PUBLICATION,
    HAS_LOGICAL_WAL,
    UNOWNED_LARGE_OBJECT_COUNT,
    HAS_PROTECTED_READER,
};

struct problem_report {
    struct buf text;
    size_t count;
};

PRINTF_LIKE(2, 3) static void add_problem(struct problem_report *report, const char *format, ...)
{
    va_list arguments;
    char *message;

    va_start(arguments, format);
    if (vasprintf(&message, format, arguments) < 0)
        mem_exit_out_of_memory();
    va_end(arguments);
    buf_add_text(&report->text, "problem: ");
    report_value_format(&report->text, report_value_from_text(message));
    buf_add_char(&report->text, '\n');
    report->count++;
    free(message);
}

bool check_read_inventories(struct cutover *cutover, struct error *err)
{
    struct catalog catalog = {.db = cutover->source.db, .publication = cutover->publication};
    bool ok = inventory_read(&cutover->source.inventory, cutover->source.db,
                             &cutover->options->selection, err) &&
              inventory_read(&cutover->target.inventory, cutover->target.db, NULL, err) &&
              catalog_list_tables(&catalog, &cutover->published, err);

    catalog_release(&catalog);
    if (!ok)
        return false;

    struct table_identity_list tables = cutover->published.identities;
    uint32_t *oids = mem_alloc_zeroed(tables.count, sizeof *oids);

    for (size_t i = 0; i < tables.count; i++)
        oids[i] = tables.items[i].oid;
    free(cutover->published_oids);
    cutover->published_oids = db_format_oid_array(oids, tables.count);
    free(oids);
    inventory_restrict(&cutover->target.inventory, &cutover->source.inventory);
    return true;
}

static int64_t get_copied_size(const struct cutover *cutover)
{
    const struct inventory *inventory = &cutover->source.inventory;
    int64_t size = cutover->options->skips_large_objects ? 0 : inventory->large_object_size;

    for (size_t i = 0; i < inventory->count; i++)
        if (inventory_is_copied_table(&inventory->relations[i]))
            size += inventory->relations[i].size;
    return size;
}

static void check_relations(const struct cutover *cutover, struct problem_report *report)
{
    const struct inventory *inventory = &cutover->source.inventory;
    bool is_too_large = get_copied_size(cutover) > MAX_COPIED_SIZE;

    for (size_t i = 0; i < inventory->count; i++) {
        const struct inventory_relation *relation = &inventory->relations[i];
        const char *name = relation->name;
        bool is_published = catalog_snapshot_find_identity(&cutover->published, relation->oid);

        if (relation->is_excluded && is_published)
            add_problem(
                report,
                "table %s is published, so -T cannot exclude it; run pgcdc-slot remove first",
                name);
        else if (relation->is_excluded)
            continue;
        else if (relation->kind == INVENTORY_TABLE && !relation->is_unlogged && !is_published)
            add_problem(report,
                        "table %s is not published; run pgcdc-slot add, or leave it behind with -T",
                        name);
        else if (!inventory_find(&cutover->target.inventory, relation->root_name))
            add_problem(report, "%s is missing from the target; run pgcdc-schema sync", name);
        else if (inventory_is_copied_table(relation) && is_too_large)
            add_problem(report,
                        "unlogged table %s has %s, and at most %s can be copied in all; make it "
                        "logged and publish it, or leave it behind with -T",
                        name, format_size(relation->size).text, format_size(MAX_COPIED_SIZE).text);
    }
    if (is_too_large && inventory->large_object_count && !cutover->options->skips_large_objects)
        add_problem(report,
                    "the large objects have %s, and at most %s can be copied in all; copy them "
                    "with pg_dump, and add --no-large-objects",
                    format_size(inventory->large_object_size).text,
                    format_size(MAX_COPIED_SIZE).text);
}

static bool check_row_filters(const struct cutover *cutover, struct problem_report *report,
                              struct error *err)
{
    struct db_result *tables =
        db_query(cutover->source.db, SQL_FILTERED_TABLES, DB_ARGS(cutover->publication), err);

    if (!tables)
        return false;
    for (int row = 0; row < db_get_row_count(tables); row++)
        add_problem(report,
                    "table %s is published with a row filter or a column list; publish all of it",
                    db_get_text(tables, row, 0));
    db_result_free(tables);
    return true;
}

static bool check_server(const struct cutover *cutover, const struct cutover_side *side,
                         struct problem_report *report, struct error *err)
{
    const struct cutover_options *options = cutover->options;
    bool is_source = side == &cutover->source;
    bool has_reverse_slot = !is_source && options->reverse_slot;
    struct db_result *status =
        db_query_row(side->db, SQL_SERVER_STATUS, DB_ARGS(options->slot), err);

    if (!status)
        return false;
    for (size_t i = 0; i < side->inventory.count; i++) {
        const struct inventory_relation *relation = &side->inventory.relations[i];

        if (!relation->is_owned &&
            (is_source ? inventory_is_included_table(relation) : !relation->is_excluded))
            add_problem(report, "this role does not own %s on the %s; grant it the owner's role",
                        relation->name, side->label);
    }
    if (!db_get_bool(status, 0, CAN_CREATE_VIEW) ||
        (has_reverse_slot && !db_get_bool(status, 0, CAN_CREATE_PUBLICATION)))
        add_problem(report,
                    "this role needs CREATE on the %s database and on its schema " STATE_SCHEMA,
                    side->label);
    if (has_reverse_slot && !db_get_bool(status, 0, HAS_LOGICAL_WAL))
        add_problem(report, "--reverse-slot needs wal_level = logical on the target");
    if (is_source && !options->skips_large_objects &&
        db_get_int(status, 0, UNOWNED_LARGE_OBJECT_COUNT))
        add_problem(report,
                    "this role does not own %" PRId64
                    " of the large objects; grant it the owner's role, or add --no-large-objects",
                    db_get_int(status, 0, UNOWNED_LARGE_OBJECT_COUNT));
    if (is_source && db_get_bool(status, 0, HAS_PROTECTED_READER))
        add_problem(
            report,
            "this role cannot disconnect the stream of slot \"%s\"; connect as the stream's role",
            options->slot);
    db_result_free(status);
    return !has_reverse_slot || roles_require_slot_reader(side->db, err) ||
           error_context(err, "cannot create the reverse slot");
}

/* A slot that this cutover has created, in this run or an interrupted one, is no conflict. */
static bool check_reverse_slot(const struct cutover *cutover, struct problem_report *report,
                               struct error *err)
{
    const char *name = cutover->options->reverse_slot;
    struct slot slot;
    char *state = NULL;

    if (!name)
        return true;

    bool ok = slot_read(cutover->target.db, name, &slot, err) &&
              write_block_read_state(cutover->target.db, &state, err);

    if (ok && slot.exists && !nullable_text_equals(state, cutover->pending_block))
        add_problem(
            report,
            "slot \"%s\" already exists on the target; drop it, or choose another --reverse-slot",
            name);
    free(state);
    return ok;
}

static bool check_sequences(const struct cutover *cutover, struct problem_report *report,
                            struct error *err)
{
    struct sequence_comparison sequences = {0};
    bool ok = sequence_comparison_read(
        &sequences, cutover->source.db, cutover->target.db,
        &(struct sequence_scope){.selection = &cutover->options->selection}, err);

    for (size_t i = 0; ok && i < sequences.count; i++) {
        const struct sequence_pair *pair = &sequences.pairs[i];
        const char *problem = sequence_pair_get_problem(pair);

        if (problem || !pair->target.is_writable)
            add_problem(report, "sequence %s %s", pair->source.name,
                        problem ? problem
                                : "cannot be set on the target without the UPDATE privilege");
    }
    sequence_comparison_release(&sequences);
    return ok;
}

/* Adds the statements that the target lacks to `sql`. */
static bool compare_schemas(const struct cutover *cutover, bool has_privileges, struct buf *sql,
                            struct error *err)
{
    const struct cutover_options *options = cutover->options;
    struct schema_scope scope = {
        .publication = selection_is_unrestricted(&options->selection) ? NULL : cutover->publication,
        .excluded_kinds.items = mem_alloc_zeroed(options->excluded_kinds.count + 1, sizeof(char *)),
        .has_owners = has_privileges,
        .has_grants = has_privileges,
    };
    struct text_list *kinds = &scope.excluded_kinds;

    kinds->items[kinds->count++] = "refresh";
    for (size_t i = 0; i < options->excluded_kinds.count; i++)
        kinds->items[kinds->count++] = options->excluded_kinds.items[i];

    bool ok = schema_compare_databases(cutover->source.db, cutover->target.db, &scope, sql, err);

    free(kinds->items);
    return ok;
}

static bool check_schemas(const struct cutover *cutover, struct problem_report *report,
                          struct error *err)
{
    struct buf sql = {0};
    bool ok = compare_schemas(cutover, false, &sql, err);

    if (ok && sql.len) {
        add_problem(report, "the schemas differ; pgcdc-schema sync runs these statements:");
        buf_add_span(&report->text, buf_get_span(&sql));
    }
    buf_release(&sql);
    return ok;
}

bool check_databases(const struct cutover *cutover, struct error *err)
{
    struct problem_report report = {0};

    check_relations(cutover, &report);

    bool ok = check_row_filters(cutover, &report, err) &&
              check_server(cutover, &cutover->source, &report, err) &&
              check_server(cutover, &cutover->target, &report, err) &&
              check_reverse_slot(cutover, &report, err) && check_sequences(cutover, &report, err) &&
              check_schemas(cutover, &report, err);

    if (report.count)
        report_print(&report.text);
    fflush(stdout);
    return ok && (!report.count ||
                  error_set(err, STATUS_PERMANENT, "cannot cut over: the check found %zu problem%s",
                            report.count, report.count == 1 ? "" : "s"));
}

bool check_grants(const struct cutover *cutover, struct error *err)
{
    struct buf sql = {0};
    bool ok = compare_schemas(cutover, true, &sql, err);

    if (ok && sql.len) {
        log_warning(
            "owners or grants differ, so the application may lack privileges on the target");
        log_hint("\"pgcdc-schema diff --owners --grants\" lists them.");
    }
    buf_release(&sql);
    return ok;
}

/* Fills the pattern lists of `selection`, in `arena`. Returns true if a table must be compared. */
static bool select_unverified_tables(struct cutover *cutover, struct selection *selection,
                                     struct arena *arena)
{
    const struct inventory *inventory = &cutover->source.inventory;
    bool is_first_comparison = cutover->verified_signatures.count == 0;

    selection->tables.items = arena_alloc(arena, (inventory->count + 1) * sizeof(char *));
    selection->excluded.items = arena_alloc(arena, (inventory->count + 1) * sizeof(char *));
    for (size_t i = 0; i < inventory->count; i++) {
        const struct inventory_relation *table = &inventory->relations[i];

        if (table->is_excluded || table->is_unlogged) {
            selection->excluded.items[selection->excluded.count++] = table->root_name;
        } else if (table->kind == INVENTORY_TABLE) {
            void **entry = map_put(&cutover->verified_signatures, span_from_text(table->signature));

            if (!*entry && !is_first_comparison)
                selection->tables.items[selection->tables.count++] = table->root_name;
            *entry = cutover;
        }
    }
    return is_first_comparison || selection->tables.count > 0;
}

bool check_rows(struct cutover *cutover, struct error *err)
{
    const struct cutover_options *options = cutover->options;
    struct arena arena = {0};
    struct verify_options verify_options = {
        .source = options->source,
        .target = options->target,
        .slot = options->slot,
        .publication = cutover->publication,
        .is_quiet = true,
        .limit = MAX_LISTED_DIFFERENCES,
        .timeout_ms = options->timeout_ms,
    };
    bool ok = !select_unverified_tables(cutover, &verify_options.selection, &arena) ||
              verify_run(&verify_options, err);

    if (!ok && err->status == STATUS_PERMANENT && !err->sqlstate[0])
        error_hint(err, "Repair the target with \"pgcdc-verify -S %s --repair\".", options->slot);
    selection_release(&verify_options.selection);
    arena_release(&arena);
    return ok;
}

/* Prints a line for each relation of `inventory` that `is_listed` accepts. */
static void print_steps(const struct inventory *inventory, const char *action,
                        bool (*is_listed)(const struct inventory_relation *))
{
    for (size_t i = 0; i < inventory->count; i++)
        if (is_listed(&inventory->relations[i]))
            printf("  %s %s\n", action, inventory->relations[i].name);
}

static bool is_excluded(const struct inventory_relation *relation)
{
    return relation->is_excluded;
}

void check_print_plan(const struct cutover *cutover)
{
    const struct cutover_options *options = cutover->options;
    const struct inventory *inventory = &cutover->source.inventory;
    size_t table_count = cutover->published.identities.count;

    printf("Preparation:\n  block writes on the target\n  compare the rows of %zu table%s\n",
           table_count, table_count == 1 ? "" : "s");
    print_steps(inventory, "refresh materialized view", inventory_is_refreshed_view);
    print_steps(inventory, "leave behind", is_excluded);
    if (options->reverse_slot)
        printf("  create slot \"%s\" on the target\n", options->reverse_slot);
    printf("While writes on the source wait, for at most %" PRId64 " ms:\n  drain slot \"%s\"\n"
           "  set the sequences\n",
           options->max_pause_ms, options->slot);
    print_steps(inventory, "copy unlogged table", inventory_is_copied_table);
    if (inventory->large_object_count)
        printf("  %s %" PRId64 " large object%s\n",
               options->skips_large_objects ? "leave behind" : "copy",
               inventory->large_object_count, inventory->large_object_count == 1 ? "" : "s");
    printf(
        "Then:\n  block writes on the source, and allow them on the target\n  drop slot \"%s\"%s\n",
        options->slot,
        options->reverse_slot ? "" : "; without --reverse-slot, no rollback is possible");
    fflush(stdout);
}
