/* Converts between lines and events, and recognizes lines by their first bytes. */
#include "format/event_format.h"

#include "format/model_json.h"

enum { MAX_JSON_VALUES = 2000000 };

#define CHANGE_PREFIX "{\"op\":\""
#define CONTROL_PREFIX "{\"ctl\":\""
#define START_PREFIX CONTROL_PREFIX "start\""

static const char *const EVENT_NAMES[] = {
    [EVENT_START] = "start",       [EVENT_TABLES] = "tables",     [EVENT_SCHEMA] = "schema",
    [EVENT_SNAPSHOT] = "snapshot", [EVENT_SEQUENCE] = "sequence", [EVENT_DESCRIBE] = "describe",
    [EVENT_BEGIN] = "begin",       [EVENT_COMMIT] = "commit",     [EVENT_CHECKPOINT] = "checkpoint",
    [EVENT_END] = "end",           [EVENT_ERROR] = "error",
};

const char *event_kind_get_name(enum event_kind kind)
{
    return EVENT_NAMES[kind];
}

enum event_kind event_kind_from_name(struct span name)
{
    for (size_t kind = 0; kind < COUNT_OF(EVENT_NAMES); kind++)
        if (EVENT_NAMES[kind] && span_equals_text(name, EVENT_NAMES[kind]))
            return (enum event_kind)kind;
    return EVENT_UNKNOWN;
}

/* Limits memory: jansson needs up to 250 bytes for a value that takes three in the line. */
static bool check_value_count(struct span line, struct error *err)
{
    size_t value_count = 0;

    for (size_t i = 0; line.len > MAX_JSON_VALUES && i < line.len; i++)
        value_count += line.data[i] == ',' || line.data[i] == '{' || line.data[i] == '[';
    return value_count <= MAX_JSON_VALUES ||
           error_set(err, STATUS_PERMANENT, "a control line has more than the limit of %d values",
                     MAX_JSON_VALUES);
}

struct event *event_parse(struct span line, struct error *err)
{
    json_t *json = check_value_count(line, err) ? json_util_parse(line, err) : NULL;
    struct event *event = json ? event_from_json(json, err) : NULL;

    json_decref(json);
    if (event)
        event->line = line;
    return event;
}

void event_write(const struct event *event, struct buf *out)
{
    if (event->kind == EVENT_CHANGE) {
        buf_add_span(out, event->change->line);
        buf_add_char(out, '\n');
    } else {
        json_util_write_line(out, event_to_json(event));
    }
}

enum event_kind event_get_scanned_kind(const struct change *scanned)
{
    if (scanned->kind == LINE_CHANGE)
        return EVENT_CHANGE;

    struct buf scratch = {0};
    enum event_kind kind =
        event_kind_from_name(value_text(fields_get(&scanned->members, "ctl"), &scratch));

    buf_release(&scratch);
    return kind;
}

/* Returns true if `line` begins with `prefix` and goes on after it. */
static inline bool has_prefix(struct span line, const char *prefix)
{
    return line.len > strlen(prefix) && memcmp(line.data, prefix, strlen(prefix)) == 0;
}

enum event_kind event_peek_kind(struct span line, char *op)
{
    bool is_change = has_prefix(line, CHANGE_PREFIX);

    if (op)
        *op = (char)(is_change ? line.data[strlen(CHANGE_PREFIX)] : 0);
    if (is_change)
        return EVENT_CHANGE;
    if (!has_prefix(line, CONTROL_PREFIX))
        return EVENT_UNKNOWN;

    const char *name = line.data + strlen(CONTROL_PREFIX);
    const char *end = memchr(name, '"', line.len - strlen(CONTROL_PREFIX));

    return end ? event_kind_from_name((struct span){name, (size_t)(end - name)}) : EVENT_UNKNOWN;
}

bool event_is_start_prefix(struct span bytes)
{
    size_t length = bytes.len < strlen(START_PREFIX) ? bytes.len : strlen(START_PREFIX);

    return span_equal((struct span){bytes.data, length}, (struct span){START_PREFIX, length});
}

const char *event_find_restart(struct span line)
{
    const char *end = line.data + line.len;
    const char *last = NULL;

    /* A JSON array of events contains a start too, but is no torn line. */
    if (line.data[0] == '[')
        return NULL;
    for (const char *p = line.data + 1;
         p < end && (p = memmem(p, (size_t)(end - p), START_PREFIX, strlen(START_PREFIX))); p++)
        last = p;
    return last;
}

struct channel_message *channel_message_parse(struct span line, struct error *err)
{
    json_t *json = json_util_parse(line, err);
    struct channel_message *message = json ? channel_message_from_json(json) : NULL;

    json_decref(json);
    return message;
}

void channel_message_write(const struct channel_message *message, struct buf *out)
{
    json_util_write_line(out, channel_message_to_json(message));
}

bool channel_message_is_present(const struct fields *members)
{
    return value_is_set(fields_get(members, "msg")) && value_is_set(fields_get(members, "channel"));
}

bool event_is_control_line(const struct fields *members)
{
    return value_is_set(fields_get(members, "ctl"));
}
