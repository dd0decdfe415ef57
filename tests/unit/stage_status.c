/* The summary of an error for the metrics, and the format of a status file. */
#include "base/metrics/stage_status.h"

#include "check.h"

static void test_error_summaries(void)
{
    static const struct {
        const char *sqlstate;
        const char *message;
        const char *expected;
    } CASES[] = {
        {"", "slot \"shop\" does not exist", "slot \"...\" does not exist"},
        {"", "invalid value \"a\" secret \"b\"", "invalid value \"...\""},
        {"", "could not connect: password=secret", "could not connect"},
        {"", "line 7: cannot route the row with id 4711: no topic", "cannot route the row with id"},
        {"", "topic secret is not valid", "topic"},
        {"", "Debezium's format cannot hold 1e400 in column \"v\"",
         "Debezium's format cannot hold"},
        {"", "could not deliver line 3 with key 4711", "could not deliver line 3 with key"},
        {"", "caf\xE9 is closed", "caf? is closed"},
        {"42501", "permission denied for table orders", "permission denied for table orders"},
        {"P0001", "could not apply secret", "the server reported an error"},
        {"22P02", "secret is not a number", "the server rejected a value"},
        {"23505", "line 9: could not apply the insert of table public.t, key (id)=(7), at 0/1: dup",
         "could not apply the insert of table public.t: a row violates a constraint"},
    };

    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        struct error err = {0};

        error_set(&err, STATUS_PERMANENT, "%s", CASES[i].message);
        snprintf(err.sqlstate, sizeof err.sqlstate, "%s", CASES[i].sqlstate);

        struct stage_error summary = stage_error_summarize(&err);

        CHECK_TEXT(summary.summary, CASES[i].expected);
        error_clear(&err);
    }
}

static void test_status_format(void)
{
    struct stage_status status = {.phase = STAGE_COPYING, .row_count = 7, .lag_ms = STAGE_UNKNOWN};
    struct stage_status parsed;
    struct buf text = {0};

    /* A name that is too long loses whole characters, and so stays valid JSON. */
    while (text.len < STAGE_TEXT_SIZE)
        buf_add_text(&text, "é");
    stage_set_text(status.copy_table, buf_get_text(&text));
    text.len = 0;
    stage_status_write_json(&status, &text);
    CHECK(stage_status_parse_json(buf_get_span(&text), &parsed));
    CHECK(parsed.phase == STAGE_COPYING && parsed.row_count == 7 && parsed.lag_ms == STAGE_UNKNOWN);
    CHECK(strlen(parsed.copy_table) == STAGE_TEXT_SIZE - 2);
    CHECK(!stage_status_parse_json((struct span){text.data, text.len / 2}, &parsed));
    CHECK(!stage_status_parse_json(span_from_text("{\"phase\":\"other\"}"), &parsed));
    buf_release(&text);
}

int main(void)
{
    test_error_summaries();
    test_status_format();
    return CHECK_STATUS();
}
