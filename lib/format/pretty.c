/* Renders events as text for people, one line for each. */
#include "format/pretty.h"

#include <time.h>

#include "format/event_format.h"
#include "types/text.h"

enum { MAX_VALUE_LENGTH = 200 };

/* The parameters of ANSI SGR escape sequences. */
static const char RED[] = "31", GREEN[] = "32", YELLOW[] = "33", MAGENTA[] = "35", CYAN[] = "36",
                  BOLD[] = "1", FAINT[] = "2";

/* Appends JSON text, truncated if it is long. JSON has escaped the control characters below 32, but
 * a terminal also interprets those from 128 to 159. */
static void append_printable(struct span text, struct buf *out)
{
    size_t length = text.len;

    if (length > MAX_VALUE_LENGTH)
        for (length = MAX_VALUE_LENGTH; (text.data[length] & 0xC0) == 0x80;)
            length--;
    for (size_t i = 0; i < length; i++) {
        if (text.data[i] == '\xC2' && i + 1 < length && (unsigned char)text.data[i + 1] < 0xA0)
            buf_printf(out, "\\u%04x", (unsigned char)text.data[++i]);
        else
            buf_add_char(out, text.data[i]);
    }
    if (length < text.len)
        buf_add_text(out, "…");
}

/* Appends JSON text in `color`, which may be NULL. */
static void append_colored(enum line_style style, const char *color, struct span text,
                           struct buf *out)
{
    bool has_color = color && style == LINE_STYLE_PRETTY_COLOR;

    if (has_color)
        buf_printf(out, "\033[%sm", color);
    append_printable(text, out);
    if (has_color)
        buf_add_text(out, "\033[0m");
}

/* Appends `name` with the escapes of a JSON string, but without its quotes. */
static void append_name(enum line_style style, const char *color, struct span name, struct buf *out)
{
    struct buf quoted = {0};

    text_quote(&quoted, name);
    append_colored(style, color, (struct span){quoted.data + 1, quoted.len - 2}, out);
    buf_release(&quoted);
}

static void append_time_and_keyword(enum line_style style, int64_t ts_ms, const char *color,
                                    const char *keyword, struct buf *out)
{
    time_t seconds = (time_t)(ts_ms / 1000);
    struct tm local;
    char time_text[sizeof "23:59:59"];

    strftime(time_text, sizeof time_text, "%T", localtime_r(&seconds, &local));
    append_colored(style, FAINT, span_from_text(time_text), out);
    buf_add_char(out, ' ');
    append_colored(style, color, span_from_text(keyword), out);
}

static bool has_complete_key(const struct table_schema *schema, const struct pretty_column *columns)
{
    for (size_t i = 0; i < schema->key_count; i++)
        if (!columns[schema->key[i]].value.len)
            return false;
    return schema->key_count > 0;
}

/* Appends name=value pairs. If the row has a key, other columns with equal old values are omitted.
 */
static void append_columns(enum line_style style, const struct table_schema *schema,
                           const struct pretty_column *columns, struct buf *out)
{
    bool has_key = has_complete_key(schema, columns);

    for (size_t i = 0; i < schema->column_count; i++) {
        const struct pretty_column *column = &columns[i];
        bool is_equal = span_equal(column->old_value, column->value);

        if (!column->value.len || (is_equal && has_key && !schema->columns[i].in_key))
            continue;
        buf_add_char(out, ' ');
        append_name(style, FAINT, schema->columns[i].name_span, out);
        buf_add_char(out, '=');
        if (column->old_value.len && !is_equal) {
            append_colored(style, RED, column->old_value, out);
            buf_add_text(out, " → ");
            append_colored(style, GREEN, column->value, out);
        } else {
            append_printable(column->value, out);
        }
    }
    for (size_t i = 0; i < schema->column_count; i++) {
        if (!columns[i].is_unchanged)
            continue;
        buf_add_char(out, ' ');
        append_name(style, FAINT, schema->columns[i].name_span, out);
        buf_add_text(out, "=(unchanged)");
    }
}

void pretty_write_change(enum line_style style, char op, const struct table_schema *schema,
                         const struct change_source *source, const struct pretty_column *columns,
                         struct buf *out)
{
    static const struct {
        char op;
        const char *color;
        const char *keyword;
    } OPERATIONS[] = {{'c', GREEN, "INSERT "},
                      {'u', YELLOW, "UPDATE "},
                      {'d', RED, "DELETE "},
                      {'t', MAGENTA, "TRUNCATE "},
                      {'r', CYAN, "ROW    "}};

    for (size_t i = 0; i < COUNT_OF(OPERATIONS); i++)
        if (OPERATIONS[i].op == op)
            append_time_and_keyword(style, source->ts_ms, OPERATIONS[i].color,
                                    OPERATIONS[i].keyword, out);
    append_name(style, BOLD, span_from_text(schema->nspname), out);
    buf_add_char(out, '.');
    append_name(style, BOLD, span_from_text(schema->relname), out);
    if (op == 't' && source->partition) {
        buf_add_text(out, " partition ");
        append_name(style, NULL, span_from_text(source->partition), out);
    }
    if (columns)
        append_columns(style, schema, columns, out);
    buf_add_char(out, '\n');
}

void pretty_write_message(enum line_style style, const struct change_source *source,
                          const struct captured_message *message, struct buf *out)
{
    struct buf content = {0};

    append_time_and_keyword(style, source->ts_ms, CYAN, "MESSAGE ", out);
    append_name(style, BOLD, message->prefix, out);
    if (text_is_utf8(message->content))
        text_quote(&content, message->content);
    else
        buf_printf(&content, "(%zu bytes)", message->content.len);
    buf_add_char(out, ' ');
    append_printable(buf_get_span(&content), out);
    buf_add_char(out, '\n');
    buf_release(&content);
}

static void write_transaction_boundary(enum line_style style, const struct event *event,
                                       struct buf *out)
{
    const struct transaction_event *transaction = &event->transaction;
    bool is_commit = event->kind == EVENT_COMMIT;

    append_time_and_keyword(style, transaction->ts_ms, FAINT, is_commit ? "COMMIT " : "BEGIN  ",
                            out);
    buf_add_u64(out, transaction->xid);
    if (is_commit)
        buf_printf(out, " changes=%" PRId64, transaction->change_count);
    buf_add_char(out, '\n');
}

void line_style_write_event(enum line_style style, const struct event *event, struct buf *out)
{
    if (style != LINE_STYLE_FULL && event->kind != EVENT_BEGIN && event->kind != EVENT_COMMIT)
        return;
    if (style >= LINE_STYLE_PRETTY)
        write_transaction_boundary(style, event, out);
    else
        event_write(event, out);
}
