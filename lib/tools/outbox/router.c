#include "tools/outbox/router.h"

#include <stdlib.h>

#include "format/outbox_event.h"
#include "types/text.h"

enum { MAX_TOPIC_LENGTH = 249, MAX_VALUE_IN_MESSAGE = 200 };

/* The characters that Kafka allows in a topic name. */
static const char TOPIC_CHARACTERS[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
static const char TOPIC_RULE[] = "1 to 249 letters, digits, dots, underscores and hyphens";

/* A part of the topic template: fixed text, then a column's value. For a header: its name and
 * column. */
struct template_part {
    char *text;
    char *column; /* NULL after the topic's last column */
};

struct template_part_list {
    struct template_part *items;
    size_t count;
    size_t capacity;
};

struct router {
    const struct route_options *options;
    struct template_part_list topic;
    struct template_part_list headers;
    struct outbox_header *header_values; /* of the current event */
    struct buf topic_name;
    struct buf scratch;
    struct buf content;
    struct fields message;
    struct change event; /* the line that a message became */
};

static void add_template_part(struct template_part_list *list, struct span text, struct span column)
{
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] =
        (struct template_part){mem_copy_span(text.data, text.len),
                               column.len ? mem_copy_span(column.data, column.len) : NULL};
}

static void release_template_parts(struct template_part_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].text);
        free(list->items[i].column);
    }
    free(list->items);
}

static bool is_valid_topic(const char *name, size_t len)
{
    return len >= 1 && len <= MAX_TOPIC_LENGTH && strspn(name, TOPIC_CHARACTERS) == len &&
           strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static bool parse_topic(struct router *router, const char *template, struct error *err)
{
    const char *rest = template;

    do {
        struct span text = {rest, strspn(rest, TOPIC_CHARACTERS)};
        struct span column = {0};

        rest += text.len;
        if (*rest == '{')
            column = (struct span){rest + 1, strcspn(rest + 1, "}")};
        if (column.len ? !column.data[column.len] : *rest || !text.len) {
            error_set(err, STATUS_LOCAL, "invalid --topic \"%s\"", template);
            return error_hint(err, "Write %s, and {COLUMN} for a column's value.", TOPIC_RULE);
        }
        add_template_part(&router->topic, text, column);
        rest += column.len ? column.len + strlen("{}") : 0;
    } while (*rest);
    return true;
}

static bool parse_header(struct router *router, const char *option, struct error *err)
{
    struct span column = {option, strcspn(option, ":")};
    const char *name = option[column.len] ? option + column.len + 1 : option;

    if (!column.len || !*name || !text_is_utf8(span_from_text(name)))
        return error_set(err, STATUS_LOCAL, "invalid --header \"%s\": expected COLUMN[:NAME]",
                         option);
    for (size_t i = 0; i < router->headers.count; i++)
        if (strcmp(router->headers.items[i].text, name) == 0)
            return error_set(err, STATUS_LOCAL, "there is a header \"%s\" already", name);
    add_template_part(&router->headers, span_from_text(name), column);
    return true;
}

struct router *router_new(const struct route_options *options, struct error *err)
{
    struct router *router = mem_alloc_zeroed(1, sizeof *router);
    bool ok = parse_topic(router, options->topic, err);

    router->options = options;
    if (ok && !*options->id_column)
        ok = error_set(err, STATUS_LOCAL, "--id-column needs a name");
    add_template_part(&router->headers, span_from_text("id"), span_from_text(options->id_column));
    for (size_t i = 0; ok && i < options->headers.count; i++)
        ok = parse_header(router, options->headers.items[i], err);
    router->header_values = mem_alloc_zeroed(router->headers.count, sizeof *router->header_values);
    if (ok && options->dead_letter &&
        !is_valid_topic(options->dead_letter, strlen(options->dead_letter)))
        ok = error_set(err, STATUS_LOCAL, "invalid --dead-letter \"%s\": expected %s",
                       options->dead_letter, TOPIC_RULE);
    if (ok)
        return router;
    router_free(router);
    return NULL;
}

void router_free(struct router *router)
{
    if (!router)
        return;
    release_template_parts(&router->topic);
    release_template_parts(&router->headers);
    free(router->header_values);
    buf_release(&router->topic_name);
    buf_release(&router->scratch);
    buf_release(&router->content);
    fields_release(&router->message);
    change_release(&router->event);
    free(router);
}

static bool get_required_value(const struct fields *row, const char *column, struct value *value,
                               struct error *err)
{
    *value = fields_get(row, column);
    return value->kind != VALUE_ABSENT ||
           error_set(err, STATUS_PERMANENT, "it has no \"%s\"", column);
}

/* Returns the start of `text`, cut at a character boundary. */
static struct span truncate_for_message(struct span text)
{
    size_t len = text.len < MAX_VALUE_IN_MESSAGE ? text.len : MAX_VALUE_IN_MESSAGE;

    while (len && len < text.len && (text.data[len] & 0xC0) == 0x80)
        len--;
    return (struct span){text.data, len};
}

static bool build_topic_name(struct router *router, const struct fields *row, struct error *err)
{
    router->topic_name.len = 0;
    for (const struct template_part *p = router->topic.items;
         p < router->topic.items + router->topic.count; p++) {
        struct value value;

        buf_add_text(&router->topic_name, p->text);
        if (!p->column)
            break;
        if (!get_required_value(row, p->column, &value, err))
            return false;

        struct span text = value_text(value, &router->scratch);
        if (!value_is_set(value) || !text.len)
            return error_set(err, STATUS_PERMANENT, "its \"%s\" is %s", p->column,
                             value_is_set(value) ? "empty" : "null");
        buf_add_span(&router->topic_name, text);
    }
    if (is_valid_topic(buf_get_text(&router->topic_name), router->topic_name.len))
        return true;
    router->scratch.len = 0;
    text_quote(&router->scratch, truncate_for_message(buf_get_span(&router->topic_name)));
    return error_set(err, STATUS_PERMANENT, "topic %s is not %s", buf_get_text(&router->scratch),
                     TOPIC_RULE);
}

static struct change_source get_source(const struct change *change)
{
    return (struct change_source){change->position, (uint32_t)change->xid, change->ts_ms, NULL};
}

static bool add_event(struct router *router, const struct change *change, const struct fields *row,
                      bool is_untrusted, struct buf *out, struct error *err)
{
    struct outbox_event event = {.source = get_source(change),
                                 .headers = router->header_values,
                                 .header_count = router->headers.count,
                                 .is_untrusted = is_untrusted};

    if (!build_topic_name(router, row, err) ||
        !get_required_value(row, router->options->key_column, &event.key, err) ||
        !get_required_value(row, router->options->payload_column, &event.payload, err))
        return false;
    for (size_t i = 0; i < router->headers.count; i++) {
        router->header_values[i].name = router->headers.items[i].text;
        if (!get_required_value(row, router->headers.items[i].column,
                                &router->header_values[i].value, err))
            return false;
    }
    event.topic = buf_get_span(&router->topic_name);

    /* A payload that is not a JSON object or array stays a string, as in Debezium. */
    struct span text = router->options->expand_json ? value_text(event.payload, &router->scratch)
                                                    : (struct span){0};
    if (text.len && fields_are_valid(text))
        event.nested_json = text;
    outbox_event_write(&event, out);
    return true;
}

/* Appends a dead letter whose payload is the whole input line, so that nothing of it is lost. */
static void add_dead_letter(const struct router *router, const struct change *change,
                            struct value id, const char *reason, bool is_untrusted, struct buf *out)
{
    struct buf quoted_reason = {0};

    text_quote(&quoted_reason, span_from_text(reason));

    const struct outbox_header headers[] = {
        {"id", id},
        {"error", {quoted_reason.data, (uint32_t)quoted_reason.len, VALUE_STRING, true}}};
    outbox_event_write(
        &(struct outbox_event){
            .source = get_source(change),
            .topic = span_from_text(router->options->dead_letter),
            .headers = headers,
            .header_count = COUNT_OF(headers),
            .payload = {change->line.data, (uint32_t)change->line.len, VALUE_OBJECT, false},
            .is_untrusted = is_untrusted},
        out);
    buf_release(&quoted_reason);
}

/* Dead-letters a row that cannot be routed for the reason in `err`, or fails with that reason. */
static bool reject_row(const struct router *router, const struct change *change, struct buf *out,
                       struct error *err)
{
    struct value id = fields_get(&change->after, router->options->id_column);
    struct value identifier = value_is_set(id) ? id : change->key.whole;

    if (router->options->dead_letter) {
        add_dead_letter(router, change, id, err->message, false, out);
        error_clear(err);
        return true;
    }
    if (value_is_set(identifier))
        error_context(err, "cannot route the row with id %.*s",
                      SPAN_ARGS(truncate_for_message(value_json(identifier))));
    else
        error_context(err, "cannot route the row at " LSN_FORMAT, LSN_ARGS(change->position.lsn));
    return error_hint(err, "Check --topic, -t and the column options, or have such events sent to "
                           "one topic with --dead-letter.");
}

bool router_route_row(struct router *router, const struct change *change, struct buf *out,
                      struct error *err)
{
    return add_event(router, change, &change->after, false, out, err) ||
           reject_row(router, change, out, err);
}

/* Decodes the base64 `content` into router->message, which is left empty on failure. */
static bool parse_content(struct router *router, struct value content, struct error *err)
{
    router->content.len = 0;
    if (text_decode_base64(&router->content, value_text(content, &router->scratch)) &&
        router->content.len) {
        bool is_object = fields_scan(&router->message, buf_get_span(&router->content), err) &&
                         router->message.whole.kind == VALUE_OBJECT;

        /* Line ends can only stand between tokens, and must not reach the event's line. */
        for (char *p = router->content.data; p < router->content.data + router->content.len; p++)
            if (*p == '\n' || *p == '\r')
                *p = ' ';
        if (is_object)
            return true;
    }
    router->message.count = 0;
    return error_set(err, STATUS_PERMANENT, "its content is not a JSON object in UTF-8");
}

bool router_route_message(struct router *router, const struct change *change, struct value content,
                          bool is_untrusted, struct buf *out, struct error *err)
{
    size_t start = out->len;

    /* The scan applies the sink's limits on nesting and on the members of a key. */
    if (parse_content(router, content, err) &&
        add_event(router, change, &router->message, is_untrusted, out, err) &&
        change_scan(&router->event, (struct span){out->data + start, out->len - start - 1}, err))
        return true;
    out->len = start;
    return false;
}

bool router_add_rejected_message(const struct router *router, const struct change *change,
                                 const char *reason, bool is_untrusted, struct buf *out)
{
    if (router->options->dead_letter)
        add_dead_letter(router, change, fields_get(&router->message, router->options->id_column),
                        reason, is_untrusted, out);
    return router->options->dead_letter != NULL;
}
