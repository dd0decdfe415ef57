#include "tools/verify/verify.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "capture/backfill/request_client.h"
#include "pg/slot.h"
#include "tools/slot/scope.h"
#include "tools/verify/result_json.h"
#include "tools/verify/result_text.h"
#include "tools/verify/sequences.h"
#include "tools/verify/table_comparison.h"
#include "tools/verify/unpublished.h"

enum { MAX_COMPARISONS_PER_TABLE = 3 };

/* The results of comparing a list of tables. Starts zeroed. */
struct verify_pass {
    bool has_started;
    struct table_result_list results;
    int64_t difference_count;
    size_t differing_table_count;
    bool is_truncated; /* --limit has omitted differences */
};

struct verification {
    struct verify_context context;
    struct server_identity source_identity;
    char *slot_publication;
    struct catalog_snapshot tables;
    struct table_result_list unpublished;
    struct sequence_comparison sequences;
    bool has_unidentified_lag; /* some differences may be lag that no slot could show */
    struct error wait_error;   /* why waiting for the target failed; the wait is not repeated */
};

/* Finds the publication of -S, and connects the peeker if the slot is usable. */
static bool open_slot(struct verification *verification, struct error *err)
{
    struct verify_context *context = &verification->context;
    const struct verify_options *options = context->options;
    struct db *source = context->dbs[SIDE_SOURCE];
    char *publication_name =
        scope_find_publication(source, options->slot, options->publication, err);
    struct publication publication;
    struct slot slot;

    verification->slot_publication = publication_name;
    if (!publication_name || !slot_read(source, options->slot, &slot, err) ||
        !publication_read(source, publication_name, &publication, err))
        return false;
    if (slot_check_usable(&slot, err)) {
        context->peeker = slot_peeker_new(source, options->slot, publication_name, err);
        return context->peeker && publication_require(source, publication_name, &publication, err);
    }
    if (options->repair || !publication.exists)
        return false;
    /* The comparison continues, because it shows which changes an unusable slot has lost. */
    error_warn(err);
    return true;
}

/* An unpublished table also satisfies -t, so that the report can give the reason. */
static bool check_selection(const struct verification *verification, struct error *err)
{
    const struct catalog *catalog = &verification->context.catalog;
    struct table_identity_list published = verification->tables.identities;
    const struct table_result_list *unpublished = &verification->unpublished;
    size_t count = published.count + unpublished->count;
    struct table_identity *tables = mem_alloc_zeroed(count, sizeof *tables);

    for (size_t i = 0; i < published.count; i++)
        tables[i] = published.items[i];
    for (size_t i = 0; i < unpublished->count; i++)
        tables[published.count + i] = (struct table_identity){
            .nspname = unpublished->items[i].nspname, .relname = unpublished->items[i].relname};

    bool ok =
        !catalog->publication ||
        selection_check_published(catalog->selection, (struct table_identity_list){tables, count},
                                  catalog->publication, err);

    free(tables);
    return ok && (count > 0 || error_set(err, STATUS_LOCAL, "there is no table to compare"));
}

/* Connects to both servers, and lists the tables to compare. */
static bool open_verification(struct verification *verification, struct verify_options *options,
                              struct error *err)
{
    struct verify_context *context = &verification->context;
    struct server_identity *identity = &verification->source_identity;
    struct db **dbs = context->dbs;

    if (!selection_compile(&options->selection, err) ||
        !name_mapping_parse(&context->name_mapping, options->map, err) ||
        !(dbs[SIDE_TARGET] = target_state_connect(&options->target, err)) ||
        !(dbs[SIDE_SOURCE] = db_connect(&options->source, DB_ORDINARY, err)) ||
        (!options->slot && !server_allow_clock_positions(dbs[SIDE_SOURCE], err)) ||
        !checksum_query_check_servers(dbs, err) ||
        !server_read_identity(dbs[SIDE_SOURCE], NULL, identity, err) ||
        !selection_bind(&options->selection, dbs[SIDE_SOURCE], err) ||
        (options->slot && !open_slot(verification, err)))
        return false;
    context->feed = (struct feed_source){identity->system_id, identity->database, options->slot};
    context->catalog = (struct catalog){
        .db = dbs[SIDE_SOURCE],
        .publication = options->slot ? verification->slot_publication : options->publication,
        .selection = &options->selection,
    };
    return catalog_list_tables(&context->catalog, &verification->tables, err) &&
           unpublished_find_tables(context, &verification->tables, &verification->unpublished,
                                   err) &&
           check_selection(verification, err);
}

/* Waits until the target reaches `lsn`. A timeout only sets result->is_target_behind. */
static bool wait_for_catch_up(struct verification *verification, struct table_result *result,
                              lsn_t lsn, struct error *err)
{
    if (!verification->wait_error.message) {
        if (table_comparison_wait_for_target(&verification->context, result->schema, lsn, err))
            return true;
        if (err->interrupted || err->status != STATUS_RETRY)
            return false;
        error_move(&verification->wait_error, err);
    }
    result->is_target_behind = true;
    return true;
}

/* Pending rows count as equal only after the target has been seen to apply their changes. */
static bool verify_table(struct verification *verification, const struct table_identity *table,
                         struct table_result *result, struct error *err)
{
    for (int attempt = 1;; attempt++) {
        struct comparison_lag lag;

        if (!table_comparison_run(&verification->context, table, result, &lag, err))
            return false;
        verification->has_unidentified_lag |= lag.is_unidentified;
        if (verification->context.options->allows_pending && lag.is_explained)
            return true;
        if (lag.catch_up_lsn && (lag.needs_repeat || !table_result_count_differences(result)) &&
            !wait_for_catch_up(verification, result, lag.catch_up_lsn, err))
            return false;
        if (result->is_target_behind || !lag.needs_repeat || attempt == MAX_COMPARISONS_PER_TABLE)
            return true;
        log_verbose("table %s was changing; comparing it again", result->schema->label);
    }
}

/* Moves `result` into `pass`. */
static void add_result_to_pass(struct verify_pass *pass, struct table_result *result, int64_t limit)
{
    int64_t difference_count = table_result_count_differences(result);

    pass->difference_count += difference_count;
    pass->differing_table_count += difference_count > 0;
    pass->is_truncated |= (int64_t)result->listed_count == limit && difference_count > limit;
    table_result_list_append(&pass->results, result);
}

static bool verify_tables(struct verification *verification, struct table_identity_list tables,
                          struct verify_pass *pass, struct error *err)
{
    struct verify_context *context = &verification->context;
    struct table_result result = {0};
    bool ok = true;

    pass->has_started = true;
    for (size_t i = 0; ok && i < tables.count; i++) {
        if (log_is_interactive())
            fprintf(stderr, "\r\033[Kcomparing table %zu of %zu", i + 1, tables.count);
        ok = verify_table(verification, &tables.items[i], &result, err);
        if (ok && result.schema)
            add_result_to_pass(pass, &result, context->options->limit);
    }
    if (log_is_interactive())
        fputs("\r\033[K", stderr);
    table_result_release(&result);
    return ok && (!context->peeker || slot_peeker_drop_copy(context->peeker, err));
}

/* Repairs the tables that differ in `first_pass`, and compares them again in `second_pass`. */
static bool repair_tables(struct verification *verification, const struct verify_pass *first_pass,
                          struct verify_pass *second_pass, struct error *err)
{
    const struct verify_context *context = &verification->context;
    struct backfill_target *targets =
        mem_alloc_zeroed(first_pass->differing_table_count, sizeof *targets);
    struct table_identity *tables =
        mem_alloc_zeroed(first_pass->differing_table_count, sizeof *tables);
    size_t count = 0;

    for (size_t i = 0; i < first_pass->results.count; i++) {
        const struct table_result *result = &first_pass->results.items[i];

        if (!table_result_count_differences(result))
            continue;
        tables[count] = table_identity_from_schema(result->schema);
        targets[count++] = (struct backfill_target){
            result->schema, result->needs_snapshot ? BACKFILL_SNAPSHOT : BACKFILL_KEYS,
            &result->repair_keys};
    }
    log_notice("asking the stream to repair %" PRId64 " difference%s", first_pass->difference_count,
               first_pass->difference_count == 1 ? "" : "s");

    struct backfill_client_options request = {context->options->slot, targets, count, .wait = true};
    bool ok = backfill_client_start(context->dbs[SIDE_SOURCE], &request, err) ||
              error_context(err, "could not repair the target");

    if (ok) {
        error_clear(&verification->wait_error);
        ok = verify_tables(verification, (struct table_identity_list){tables, count}, second_pass,
                           err);
    }
    free(targets);
    free(tables);
    return ok;
}

static void print_pass(const struct verify_pass *pass)
{
    result_text_print_report(&pass->results);
    if (pass->is_truncated)
        log_hint("Not every row that differs is listed; --limit lists more.");
}

/* Fails if `last_pass` has differences, or if the target did not catch up. */
static bool check_tables_equal(struct verification *verification,
                               const struct verify_pass *last_pass, bool was_repaired,
                               struct error *err)
{
    size_t table_count = last_pass->differing_table_count;

    if (table_count == 0) {
        error_move(err, &verification->wait_error);
        return !err->message;
    }
    error_set(err, STATUS_PERMANENT, "the target %sdiffers from the source in %zu table%s",
              was_repaired ? "still " : "", table_count, table_count == 1 ? "" : "s");
    if (was_repaired)
        return error_hint(err, "Look for a filter, a trigger or a column's type that changes the "
                               "rows, or for another writer.");
    if (!verification->context.options->slot)
        return error_hint(err, "If a pipeline feeds the target, name its slot with -S, so that lag "
                               "does not count.");
    if (verification->has_unidentified_lag)
        return error_detail(err, "The differences include changes that the target has not applied "
                                 "yet.");
    return error_hint(
        err, "--repair sends the rows again, through the running pipeline and its filters.");
}

/* Returns false. */
static bool set_unpublished_error(const char *publication, size_t table_count, struct error *err)
{
    error_clear(err);
    error_set(err, STATUS_PERMANENT, "publication \"%s\" lacks %zu table%s, named in the report",
              publication, table_count, table_count == 1 ? "" : "s");
    return error_hint(err, "Remove the cause, publish the table with pgcdc-slot add or pgcdc-slot "
                           "sync, and run the pipeline with --snapshot. -T excludes a table.");
}

/* Reports `first_pass`, performs --repair, and returns whether the target is equal in the end. */
static bool report_and_repair(struct verification *verification, struct verify_pass *first_pass,
                              struct error *err)
{
    const struct verify_options *options = verification->context.options;
    size_t unpublished_count = verification->unpublished.count;
    bool needs_repair = options->repair && first_pass->difference_count > 0;
    struct verify_pass second_pass = {0};

    for (size_t i = 0; i < unpublished_count; i++)
        table_result_list_append(&first_pass->results, &verification->unpublished.items[i]);
    if (!options->json && (!options->is_quiet || first_pass->difference_count || unpublished_count))
        print_pass(first_pass);
    if (!options->json)
        verify_sequences_print_report(&verification->sequences, options->requires_sequences);

    bool ok = !needs_repair || repair_tables(verification, first_pass, &second_pass, err);

    if (ok && second_pass.difference_count > 0 && !options->json)
        print_pass(&second_pass);
    ok = ok && check_tables_equal(verification, needs_repair ? &second_pass : first_pass,
                                  needs_repair, err);
    if (ok && needs_repair)
        log_notice("the target is repaired");
    /* A retry does not publish a table, so this failure takes precedence over lag. */
    if (unpublished_count > 0 && (ok || (err->status == STATUS_RETRY && !err->interrupted)))
        ok = set_unpublished_error(verification->context.catalog.publication, unpublished_count,
                                   err);
    ok = ok && verify_sequences_check(&verification->sequences, options->requires_sequences, err);
    if (options->json)
        result_json_print_report(ok, &first_pass->results,
                                 second_pass.has_started ? &second_pass.results : NULL,
                                 &verification->sequences, options->requires_sequences);
    table_result_list_release(&second_pass.results);
    return ok;
}

static bool compare_sequences(struct verification *verification, struct error *err)
{
    const struct verify_context *context = &verification->context;
    struct sequence_scope scope = {.selection = context->catalog.selection,
                                   .tables = &verification->tables,
                                   .mapping = &context->name_mapping};

    return context->options->is_quiet ||
           sequence_comparison_read(&verification->sequences, context->dbs[SIDE_SOURCE],
                                    context->dbs[SIDE_TARGET], &scope, err);
}

static void release_verification(struct verification *verification)
{
    struct verify_context *context = &verification->context;

    slot_peeker_free(context->peeker);
    db_close(context->dbs[SIDE_SOURCE]);
    db_close(context->dbs[SIDE_TARGET]);
    catalog_release(&context->catalog);
    name_mapping_release(&context->name_mapping);
    server_identity_release(&verification->source_identity);
    free(verification->slot_publication);
    catalog_snapshot_release(&verification->tables);
    table_result_list_release(&verification->unpublished);
    sequence_comparison_release(&verification->sequences);
    error_clear(&verification->wait_error);
}

bool verify_run(struct verify_options *options, struct error *err)
{
    struct verification verification = {.context.options = options};
    struct verify_pass first_pass = {0};
    bool ok = open_verification(&verification, options, err) &&
              verify_tables(&verification, verification.tables.identities, &first_pass, err) &&
              compare_sequences(&verification, err) &&
              report_and_repair(&verification, &first_pass, err);

    table_result_list_release(&first_pass.results);
    release_verification(&verification);
    return ok;
}
