/* Tests which events the guard applies, skips and refuses, for a feed with one table. */
#include "apply/guard.h"
#include "check.h"

enum { ORDERS_OID = 7, ORDERS_MEMBERSHIP = 8 };

enum outcome { APPLIED, SKIPPED, RETRYABLE_ERROR, PERMANENT_ERROR };

static struct sink_options options;
static struct target target;
static struct ledger ledger;
static struct guard guard;
static struct error err;
static struct table_schema *orders;

static void release_guard(void)
{
    guard_release(&guard);
    ledger_release(&ledger);
    error_clear(&err);
}

static void reset_guard(struct sink_options new_options)
{
    release_guard();
    options = new_options;
    target.policy = apply_policy_select(&options);
    guard_init(&guard, &target, &options, &ledger);
}

/* Starts a run with `start`, to which it adds the slot, the listing and a default timeline. */
static void start_custom_run(struct start_event start, uint32_t membership, bool is_live)
{
    const struct table_identity table = {
        .nspname = "public", .relname = "orders", .oid = ORDERS_OID, .membership = membership};

    start.slot = "shop";
    start.timeline = start.timeline ? start.timeline : 1;
    start.has_history = true;
    start.listing = (struct table_listing){.tables = {&table, 1}, .seen_at = 9000};
    guard_start_run(&guard, &(struct event){.kind = EVENT_START, .start = start}, is_live);
}

/* Starts the run of a saved file at `lsn`. */
static void start_saved_run(lsn_t lsn)
{
    start_custom_run((struct start_event){.lsn = lsn}, ORDERS_MEMBERSHIP, false);
}

static bool send_checkpoint(lsn_t lsn)
{
    bool is_new;

    return guard_process_checkpoint(&guard, &(struct checkpoint_event){.lsn = lsn}, &is_new, &err);
}

static enum outcome get_outcome(bool ok, bool is_applied)
{
    if (ok)
        return is_applied ? APPLIED : SKIPPED;
    CHECK(err.status == STATUS_RETRY || err.status == STATUS_PERMANENT);
    return err.status == STATUS_RETRY ? RETRYABLE_ERROR : PERMANENT_ERROR;
}

static enum outcome send_change(lsn_t commit_lsn)
{
    struct guard_decision decision = {0};

    if (guard_is_applied(&guard, commit_lsn))
        return get_outcome(guard_check_applied_change(&guard, orders, commit_lsn, &err), false);

    bool ok = guard_check_run(&guard, &err) &&
              guard_classify_change(&guard, orders, commit_lsn, &decision, &err);
    return get_outcome(ok, decision.action == CHANGE_APPLY);
}

static enum outcome send_snapshot(lsn_t lsn, int64_t id)
{
    const struct snapshot_event snapshot = {.phase = SNAPSHOT_PHASE_BEGIN, .lsn = lsn, .id = id};
    struct guard_decision decision = {0};
    bool ok = guard_classify_snapshot(&guard, orders, &snapshot, &decision, &err);

    return get_outcome(ok, decision.action == CHANGE_APPLY);
}

static void test_change_is_new_from_the_position_on(void)
{
    reset_guard((struct sink_options){0});
    start_saved_run(100);
    CHECK(send_change(100) == APPLIED && send_checkpoint(200));
    start_saved_run(100);
    CHECK(send_change(199) == SKIPPED && send_change(200) == APPLIED);
    CHECK(send_checkpoint(150) && ledger.position == 200);
}

static void test_snapshot_covers_lower_positions(void)
{
    reset_guard((struct sink_options){0});
    start_saved_run(100);
    CHECK(send_snapshot(500, 1) == APPLIED);
    CHECK(send_change(499) == SKIPPED && send_change(500) == APPLIED);
    CHECK(send_snapshot(500, 1) == SKIPPED && send_snapshot(400, 2) == SKIPPED);
    CHECK(send_snapshot(500, 3) == APPLIED);
    CHECK(send_checkpoint(700) && send_snapshot(600, 4) == PERMANENT_ERROR);
    start_custom_run((struct start_event){.lsn = 100}, ORDERS_MEMBERSHIP, true);
    CHECK(send_snapshot(600, 4) == RETRYABLE_ERROR && send_snapshot(700, 5) == APPLIED);
}

static void test_gap_is_refused_until_a_snapshot_covers_it(void)
{
    reset_guard((struct sink_options){0});
    start_saved_run(100);
    CHECK(send_checkpoint(200));
    start_saved_run(201);
    CHECK(send_change(300) == PERMANENT_ERROR && strstr(err.message, "gap"));
    CHECK(!send_checkpoint(400));
    CHECK(send_snapshot(250, 1) == APPLIED && send_change(300) == APPLIED);

    reset_guard((struct sink_options){0});
    start_saved_run(100);
    CHECK(send_snapshot(150, 1) == APPLIED);
    start_saved_run(151);
    CHECK(send_change(300) == PERMANENT_ERROR);
}

static void test_files_out_of_order_are_refused(void)
{
    reset_guard((struct sink_options){0});
    start_saved_run(200);
    CHECK(send_change(250) == APPLIED && send_checkpoint(300));
    start_saved_run(100);
    CHECK(send_change(150) == PERMANENT_ERROR);
    start_custom_run((struct start_event){.lsn = 100}, ORDERS_MEMBERSHIP, true);
    CHECK(send_change(150) == SKIPPED);
}

static void test_diverged_timeline_is_refused_until_a_reset(void)
{
    const struct timeline_switch fork = {.timeline = 1, .lsn = 200};
    const struct start_event forked = {
        .lsn = 100, .timeline = 2, .history = &fork, .history_count = 1};

    reset_guard((struct sink_options){0});
    start_saved_run(100);
    CHECK(send_checkpoint(200));
    start_custom_run(forked, ORDERS_MEMBERSHIP, true);
    CHECK(guard_check_source(&guard, &err));
    start_saved_run(100);
    CHECK(send_checkpoint(201));
    start_custom_run(forked, ORDERS_MEMBERSHIP, true);
    CHECK(!guard_check_source(&guard, &err) && strstr(err.hint, "--reset"));
    guard_reset_ledger(&guard);
    CHECK(guard_check_source(&guard, &err) && send_change(150) == APPLIED && ledger.timeline == 2);
    /* A file from before the fork is accepted as long as it has no new change. */
    CHECK(send_checkpoint(300));
    start_saved_run(100);
    CHECK(guard_check_source(&guard, &err) && send_change(150) == SKIPPED);
    CHECK(send_change(300) == PERMANENT_ERROR);
}

static void test_new_membership_needs_a_snapshot(void)
{
    reset_guard((struct sink_options){0});
    start_saved_run(100);
    CHECK(send_snapshot(100, 1) == APPLIED && send_checkpoint(200));
    start_custom_run((struct start_event){.lsn = 200}, ORDERS_MEMBERSHIP + 1, true);
    CHECK(!send_checkpoint(300) && strstr(err.hint, "-S shop -t public.orders"));
    start_custom_run((struct start_event){.lsn = 200, .snapshots = true}, ORDERS_MEMBERSHIP + 1,
                     true);
    CHECK(send_change(250) == SKIPPED && send_checkpoint(300));
    CHECK(!guard_check_stale_tables(&guard, true, &err));
}

static void test_snapshot_row_count_must_match(void)
{
    const struct snapshot_event end = {.nspname = "public", .relname = "orders", .row_count = 3};

    reset_guard((struct sink_options){0});
    CHECK(guard_check_row_count(&guard, &end, 3, &err));
    CHECK(!guard_check_row_count(&guard, &end, 2, &err) && strstr(err.hint, "--filtered"));
    options.filtered = true;
    CHECK(guard_check_row_count(&guard, &end, 0, &err));
    CHECK(!guard_check_row_count(&guard, &end, 4, &err));
}

static void test_row_guard_skips_only_below_the_watermark(void)
{
    reset_guard((struct sink_options){.mode.guard = GUARD_ROW});
    start_saved_run(100);
    CHECK(send_change(180) == APPLIED && send_checkpoint(200) && send_change(120) == APPLIED);

    struct table_state *table = ledger_find_by_oid(&ledger, ORDERS_OID);
    guard_raise_watermark(&guard, table, &(struct row_change){.position = {150, 140, 1}});
    CHECK(guard_is_below_watermark(table, &(struct row_change){.position = {150, 140, 0}}));
    CHECK(!guard_is_below_watermark(table, &(struct row_change){.position = {151, 10, 0}}));
}

static void set_listing(lsn_t seen_at)
{
    guard_set_listing(&guard, &(struct event){.kind = EVENT_TABLES, .tables.seen_at = seen_at});
}

static void test_saved_listing_is_restored(void)
{
    reset_guard((struct sink_options){0});
    start_saved_run(100);
    guard_save_listing(&guard);
    set_listing(9100);
    guard_restore_listing(&guard);
    CHECK(guard_get_listing(&guard)->seen_at == 9000);
    set_listing(9100);
    guard_save_listing(&guard);
    set_listing(9200);
    set_listing(9300);
    CHECK(guard_get_listing(&guard)->seen_at == 9300);
    guard_restore_listing(&guard);
    guard_restore_listing(&guard);
    CHECK(guard_get_listing(&guard)->seen_at == 9100);
}

int main(void)
{
    orders = table_schema_derive(&(struct table_schema){
        .nspname = "public",
        .relname = "orders",
        .oid = ORDERS_OID,
        .membership = ORDERS_MEMBERSHIP,
        .key_names = {(const char *[]){"id"}, 1},
        .columns = &(struct column){.name = "id", .type = "integer", .base_oid = 23, .typmod = -1},
        .column_count = 1,
        .catalog =
            &(struct table_catalog){.seen_at = 50,
                                    .width = 1,
                                    .columns = &(struct catalog_column){.name = "id", .number = 1},
                                    .column_count = 1},
    });
    test_change_is_new_from_the_position_on();
    test_snapshot_covers_lower_positions();
    test_gap_is_refused_until_a_snapshot_covers_it();
    test_files_out_of_order_are_refused();
    test_diverged_timeline_is_refused_until_a_reset();
    test_new_membership_needs_a_snapshot();
    test_snapshot_row_count_must_match();
    test_row_guard_skips_only_below_the_watermark();
    test_saved_listing_is_restored();
    release_guard();
    table_schema_unref(orders);
    return CHECK_STATUS();
}
