/* Records observations of slots, and derives idle times, lags and growth rates from them. */
#include "tools/slot_history.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/state_directory.h"
#include "tools/slot_history_json.h"

/* WAL is written in bursts, so a growth rate is averaged over up to this period. */
enum { GROWTH_WINDOW_MS = 10 * 60 * 1000 };

/* Returns the server's id and time. A standby has its primary's system id, but its own slots. */
static const char SQL_SERVER[] =
    "SELECT system_identifier || '-' || current_setting('port')::int ||"
    "  CASE WHEN pg_is_in_recovery() THEN '-standby' ELSE '' END,"
    " (1000 * extract(epoch FROM clock_timestamp()))::int8 FROM pg_control_system()";

static void clear_entries(struct slot_history *history)
{
    for (size_t i = 0; i < history->entry_count; i++) {
        free(history->entries[i].slot_name);
        free(history->entries[i].points);
    }
    free(history->entries);
    history->entries = NULL;
    history->entry_count = 0;
}

void slot_history_release(struct slot_history *history)
{
    clear_entries(history);
    free(history->path);
    free(history->server_id);
    *history = (struct slot_history){0};
}

/* Replaces `history` with the stored one of the server `server_id`. */
static void load_history(struct slot_history *history, const char *server_id)
{
    char *file_name = mem_format("slots-%s.json", server_id);

    clear_entries(history);
    free(history->server_id);
    free(history->path);
    history->server_id = mem_copy_text(server_id);
    history->path = state_directory_get_path(file_name);
    if (history->path)
        slot_history_json_read(history);
    free(file_name);
}

/* Returns the entry of `slot`; an entry without a name if it has not been observed. */
static const struct slot_history_entry *get_entry(const struct slot_history *history,
                                                  const struct slot *slot)
{
    static const struct slot_history_entry EMPTY_ENTRY;

    for (size_t i = 0; i < history->entry_count; i++)
        if (strcmp(history->entries[i].slot_name, slot->name) == 0)
            return &history->entries[i];
    return &EMPTY_ENTRY;
}

/*
 * Gives `entry` the points of `previous` that are still useful, and a new one for `slot`. The
 * spacing of the points grows with their age, so that a month needs about a hundred.
 */
static void update_points(struct slot_history_entry *entry,
                          const struct slot_history_entry *previous, const struct slot *slot,
                          int64_t now_ms)
{
    int64_t last_kept_ms = 0;

    if (slot_get_retained_bytes(slot) == SLOT_UNKNOWN)
        return;
    entry->points = mem_alloc_zeroed(previous->point_count + 1, sizeof *entry->points);
    for (size_t i = 0; i < previous->point_count; i++) {
        struct slot_history_point point = previous->points[i];
        int64_t age_ms = now_ms - point.time_ms;
        int64_t next_ms = i + 1 < previous->point_count ? previous->points[i + 1].time_ms : now_ms;

        if (age_ms <= 0 || point.wal_end > slot->wal_end || next_ms - last_kept_ms < age_ms / 4 ||
            (age_ms > GROWTH_WINDOW_MS && point.wal_end <= slot_get_position(slot)))
            continue;
        entry->points[entry->point_count++] = point;
        last_kept_ms = point.time_ms;
    }
    entry->points[entry->point_count++] =
        (struct slot_history_point){now_ms, slot->wal_end, slot_get_retained_bytes(slot)};
}

/* Returns the entry that follows `previous` for an observation of `slot` at `now_ms`. */
static struct slot_history_entry build_entry(const struct slot_history_entry *previous,
                                             const struct slot *slot, int64_t now_ms)
{
    bool has_advanced = previous->slot_name && previous->position != slot_get_position(slot);
    int64_t idle_since_ms = has_advanced ? 0 : previous->idle_since_ms;

    if (idle_since_ms <= 0 || idle_since_ms > now_ms)
        idle_since_ms = now_ms;

    struct slot_history_entry entry = {
        .slot_name = mem_copy_text(slot->name),
        .position = slot_get_position(slot),
        .advanced_at_ms = has_advanced ? now_ms : previous->advanced_at_ms,
        .idle_since_ms = slot->active_pid ? 0 : idle_since_ms,
    };
    update_points(&entry, previous, slot, now_ms);
    return entry;
}

bool slot_history_observe(struct slot_history *history, struct db *db, struct slot_list *list,
                          struct error *err)
{
    slot_list_release(list);
    if (!slot_read_all(db, list, err))
        return false;

    struct db_result *server = db_query_row(db, SQL_SERVER, DB_NO_ARGS, err);
    if (!server)
        return false;

    const char *server_id = db_get_text(server, 0, 0);
    if (!history->server_id || strcmp(history->server_id, server_id) != 0)
        load_history(history, server_id);
    history->now_ms = db_get_int(server, 0, 1);
    db_result_free(server);

    struct slot_history_entry *entries = mem_alloc_zeroed(list->count, sizeof *entries);
    for (size_t i = 0; i < list->count; i++)
        entries[i] =
            build_entry(get_entry(history, &list->items[i]), &list->items[i], history->now_ms);
    clear_entries(history);
    history->entries = entries;
    history->entry_count = list->count;
    return true;
}

bool slot_history_save(const struct slot_history *history, struct error *err)
{
    struct buf text = {0};

    if (!history->path)
        return error_set(err, STATUS_LOCAL,
                         "cannot record the slots: neither XDG_STATE_HOME nor HOME is set");
    slot_history_json_write(history, &text);

    bool ok = state_directory_create_parents(history->path, err) &&
              file_replace(history->path, buf_get_span(&text), FILE_PRIVATE, err);
    buf_release(&text);
    return ok;
}

void slot_history_try_save(const struct slot_history *history)
{
    struct error err = {0};

    if (!slot_history_save(history, &err) && log_is_verbose)
        error_warn(&err);
    error_clear(&err);
}

/* Returns the time since `time_ms`, or SLOT_UNKNOWN if that is 0. */
static int64_t get_elapsed_ms(const struct slot_history *history, int64_t time_ms)
{
    if (!time_ms)
        return SLOT_UNKNOWN;
    return history->now_ms > time_ms ? history->now_ms - time_ms : 0;
}

int64_t slot_history_get_idle_ms(const struct slot_history *history, const struct slot *slot)
{
    int64_t recorded_ms = get_elapsed_ms(history, get_entry(history, slot)->idle_since_ms);

    if (slot->inactive_ms != SLOT_UNKNOWN)
        return slot->inactive_ms;
    return recorded_ms > 0 ? recorded_ms : SLOT_UNKNOWN;
}

int64_t slot_history_get_ms_since_advance(const struct slot_history *history,
                                          const struct slot *slot)
{
    return get_elapsed_ms(history, get_entry(history, slot)->advanced_at_ms);
}

int64_t slot_history_get_lag_ms(const struct slot_history *history, const struct slot *slot)
{
    const struct slot_history_entry *entry = get_entry(history, slot);

    for (size_t i = 0; i < entry->point_count; i++)
        if (entry->points[i].wal_end > slot_get_position(slot))
            return history->now_ms - entry->points[i].time_ms;
    return 0;
}

struct slot_growth slot_history_get_growth(const struct slot_history *history,
                                           const struct slot *slot)
{
    const struct slot_history_entry *entry = get_entry(history, slot);

    for (size_t i = 0; i < entry->point_count; i++) {
        int64_t age_ms = history->now_ms - entry->points[i].time_ms;

        if (age_ms <= GROWTH_WINDOW_MS)
            return (struct slot_growth){
                slot_get_retained_bytes(slot) - entry->points[i].retained_bytes, age_ms};
    }
    return (struct slot_growth){0};
}
