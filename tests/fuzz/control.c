/*
 * Records arbitrary control lines in a ledger. Each event must survive writing and parsing, and the
 * stored ledger must load again unchanged.
 */
#include "format/event_format.h"
#include "fuzz.h"
#include "state/ledger_json.h"
#include "state/ledger_recorder.h"

static void check_event_round_trip(const struct event *event)
{
    struct buf first = {0};
    struct buf second = {0};
    struct error err = {0};

    event_write(event, &first);

    struct event *parsed = event_parse((struct span){first.data, first.len - 1}, &err);
    REQUIRE(parsed);
    event_write(parsed, &second);
    REQUIRE(span_equal(buf_get_span(&first), buf_get_span(&second)));
    event_free(parsed);
    buf_release(&second);
    buf_release(&first);
}

static void check_ledger_round_trip(const struct ledger *ledger)
{
    struct buf first = {0};
    struct buf second = {0};
    struct ledger loaded = {0};
    struct arena arena = {0};
    struct error err = {0};

    ledger_json_write_document(ledger, &first);
    REQUIRE(ledger_json_load(&loaded, buf_get_span(&first), &err));
    ledger_json_write_document(&loaded, &second);
    REQUIRE(span_equal(buf_get_span(&first), buf_get_span(&second)));
    ledger_list_sink_tables(&loaded, &arena);
    arena_release(&arena);
    ledger_release(&loaded);
    buf_release(&second);
    buf_release(&first);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct ledger_recorder recorder = {0};
    const struct ledger *ledger = &recorder.ledger;
    struct error err = {0};

    for (struct span rest = {data, size}; rest.len;) {
        struct event *event = event_parse(next_line(&rest), &err);

        if (!event)
            continue;
        check_event_round_trip(event);
        if (event->kind == EVENT_ERROR)
            error_event_raise(&event->error, &err);
        else if (ledger_recorder_record_event(&recorder, event, &err) && event->kind == EVENT_START)
            start_event_includes_position(&event->start, ledger->timeline + 1, ledger->position);
        event_free(event);
    }
    check_ledger_round_trip(ledger);
    error_clear(&err);
    ledger_recorder_release(&recorder);
    return 0;
}
