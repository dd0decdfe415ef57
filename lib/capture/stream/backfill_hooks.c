/* Connects the incremental backfill to the stream's source and sinks. */
#include "capture/stream/backfill_hooks.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "base/wait.h"

struct backfill_hooks {
    const struct stream_options *options;
    struct source *source;
    struct sinks *sinks;
    struct event_output *output;

    struct catalog catalog; /* of the selected tables */
    struct backfill *backfill;
    bool is_resumed;
    bool needs_step; /* the backfill may have received work since the last step */
};

struct backfill_hooks *backfill_hooks_new(const struct stream_options *options,
                                          struct source *source, struct sinks *sinks,
                                          struct event_output *output)
{
    struct backfill_hooks *hooks = mem_alloc_zeroed(1, sizeof *hooks);

    *hooks = (struct backfill_hooks){
        .options = options,
        .source = source,
        .sinks = sinks,
        .output = output,
        .catalog.selection = &options->selection,
        .catalog.embed_json = options->writer_options.style.json == JSON_NESTED,
    };
    return hooks;
}

void backfill_hooks_free(struct backfill_hooks *hooks)
{
    backfill_free(hooks->backfill);
    catalog_release(&hooks->catalog);
    free(hooks);
}

/* Gives the backfill the SQL connection for one call. The next step releases it. */
static bool acquire_connection(struct backfill_hooks *hooks, struct error *err)
{
    hooks->needs_step = true;
    hooks->catalog.db = source_acquire_sql_db(hooks->source, err);
    return hooks->catalog.db != NULL;
}

struct backfill *backfill_hooks_create_backfill(struct backfill_hooks *hooks, struct error *err)
{
    const struct stream_options *options = hooks->options;
    struct backfill_options backfill_options = {
        .catalog = &hooks->catalog,
        .slot = options->slot,
        .writer_options = &options->writer_options,
        .limits = options->backfill_limits,
        .signal_table = options->signal_table,
        .output = hooks->output,
    };

    ASSERT(!hooks->backfill);
    hooks->catalog.publication = source_get_publication(hooks->source);
    if (acquire_connection(hooks, err))
        hooks->backfill = backfill_new(&backfill_options, err);
    return hooks->backfill;
}

void backfill_hooks_try_resume(struct backfill_hooks *hooks)
{
    const struct channel_message *oldest_hello = NULL;
    lsn_t oldest_lsn = LSN_NONE;

    if (hooks->is_resumed || sinks_is_hello_outstanding(hooks->sinks))
        return;
    for (size_t i = 0; i < sinks_get_count(hooks->sinks); i++) {
        const struct sink_peer *peer = sinks_get_peer(hooks->sinks, i);

        if (peer->hello && (!oldest_hello || peer->hello_lsn < oldest_lsn)) {
            oldest_hello = peer->hello;
            oldest_lsn = peer->hello_lsn;
        }
    }
    backfill_resume(hooks->backfill,
                    oldest_hello ? oldest_hello->hello.backfill : (struct backfill_list){0},
                    oldest_lsn);
    hooks->is_resumed = hooks->needs_step = true;
}

bool backfill_hooks_is_resumed(const struct backfill_hooks *hooks)
{
    return hooks->is_resumed;
}

bool backfill_hooks_handle_insert(struct backfill_hooks *hooks,
                                  const struct pgoutput_message *message, lsn_t commit_lsn,
                                  struct error *err)
{
    return acquire_connection(hooks, err) &&
           backfill_handle_insert(hooks->backfill, message, commit_lsn, err);
}

bool backfill_hooks_handle_message(struct backfill_hooks *hooks,
                                   const struct pgoutput_message *message, lsn_t commit_lsn,
                                   struct error *err)
{
    return acquire_connection(hooks, err) &&
           backfill_handle_message(hooks->backfill, message, commit_lsn, err);
}

bool backfill_hooks_schedule_first_copy(struct backfill_hooks *hooks,
                                        const struct table_schema *table, bool *is_scheduled,
                                        struct error *err)
{
    if (!acquire_connection(hooks, err))
        return false;
    *is_scheduled = backfill_schedule_first_copy(hooks->backfill, table);
    return true;
}

bool backfill_hooks_run_step(struct backfill_hooks *hooks, lsn_t position, struct error *err)
{
    bool has_work = backfill_get_timeout_ms(hooks->backfill) != WAIT_FOREVER;
    lsn_t confirmed_lsn = sinks_get_confirmed_lsn(hooks->sinks);

    backfill_hooks_try_resume(hooks);
    if (!has_work && !hooks->needs_step &&
        !backfill_has_expired_proofs(hooks->backfill, confirmed_lsn))
        return true;

    lsn_t acked_lsn = sinks_get_acked_lsn(hooks->sinks);
    bool ok = acquire_connection(hooks, err) &&
              backfill_run_step(hooks->backfill, position, acked_lsn, err);

    if (ok)
        backfill_delete_expired_proofs(hooks->backfill, confirmed_lsn);
    /* One more step follows the last one with work, in which the backfill closes its connection. */
    hooks->needs_step = has_work;
    source_release_sql_db(hooks->source);
    return ok;
}
