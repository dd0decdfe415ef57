/* Defines the behaviours of each apply mode. policy.h states what each mode guarantees. */
#include "apply/policy.h"

static const struct apply_policy POSITION_GUARD_POLICY = {
    .feed_id_suffix = "",
    .metadata_kind = METADATA_NONE,
    .requires_ordered_input = true,
    .skips_by_feed_position = true,
    .snapshot_removes_rows = true,
    .applies_sequences = true,
};

static const struct apply_policy ROW_GUARD_POLICY = {
    .feed_id_suffix = "+row",
    .metadata_kind = METADATA_ROW_VERSION,
    .infers_schemas = true,
    .splits_key_changes = true,
    .allows_parallel_sinks = true,
    .versions_rows = true,
    .snapshot_removes_rows = true,
    .applies_sequences = true,
};

static const struct apply_policy HISTORY_POLICY = {
    .feed_id_suffix = "+history",
    .metadata_kind = METADATA_HISTORY,
    .requires_ordered_input = true,
    .skips_by_feed_position = true,
    .splits_key_changes = true,
    .appends_changes = true,
};

const char *apply_policy_find_conflict(const struct sink_options *options)
{
    if (options->mode.replace && options->mode.merge)
        return "--replace and --merge exclude each other";
    if (options->mode.history && options->mode.guard == GUARD_ROW)
        return "--history needs ordered input, so it excludes --guard=row";
    if (options->mode.history && options->mode.merge)
        return "--history and --merge exclude each other";
    if (options->mode.on_drop == ON_DROP_FOLLOW && (options->mode.history || options->mode.merge))
        return "--on-drop=follow deletes rows, so it excludes --history and --merge";
    if (options->purge && options->mode.guard != GUARD_ROW)
        return "--purge needs --guard=row";
    return NULL;
}

struct apply_policy apply_policy_select(const struct sink_options *options)
{
    struct apply_policy policy = options->mode.history              ? HISTORY_POLICY
                                 : options->mode.guard == GUARD_ROW ? ROW_GUARD_POLICY
                                                                    : POSITION_GUARD_POLICY;

    if (options->mode.merge) {
        policy.shares_tables = true;
        policy.snapshot_removes_rows = false;
    }
    policy.takes_over_tables = options->mode.replace;
    policy.follows_drops = options->mode.on_drop == ON_DROP_FOLLOW;
    policy.runs_ddl = options->mode.on_schema_change != SCHEMA_CHANGE_STOP;
    return policy;
}
