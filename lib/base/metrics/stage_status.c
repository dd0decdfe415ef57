#include "base/metrics/stage_status.h"

#include "base/wait.h"

const char *stage_phase_get_name(enum stage_phase phase)
{
    static const char *const NAMES[STAGE_PHASE_COUNT] = {
        "starting",     "standby", "copying", "streaming", "reconnecting",
        "unresponsive", "stopped", "failed",  "killed"};

    return NAMES[phase];
}

bool stage_matches_slot(const struct stage_status *status, const char *system_id,
                        const char *slot_name)
{
    return strcmp(status->slot_name, slot_name) == 0 &&
           (!*status->system_id || !*system_id || strcmp(status->system_id, system_id) == 0);
}

void stage_set_text(char field[static STAGE_TEXT_SIZE], const char *text)
{
    size_t length = text ? strnlen(text, STAGE_TEXT_SIZE - 1) : 0;

    while (length && (text[length] & 0xC0) == 0x80)
        length--;
    snprintf(field, STAGE_TEXT_SIZE, "%.*s", (int)length, text ? text : "");
}

/*
 * Returns a fixed description if the server's message for `err` may quote data anywhere, as that of
 * a trigger may. Returns NULL for errors of connections, privileges, syntax, locks and resources.
 */
static const char *describe_data_error(const struct error *err)
{
    static const char *const CLASSES_WITHOUT_DATA[] = {"08", "25", "28", "3D", "40",
                                                       "42", "53", "55", "57", "58"};

    for (size_t i = 0; i < COUNT_OF(CLASSES_WITHOUT_DATA); i++)
        if (error_has_sqlstate(err, CLASSES_WITHOUT_DATA[i]))
            return NULL;
    if (error_has_sqlstate(err, "22"))
        return "the server rejected a value";
    if (error_has_sqlstate(err, "23"))
        return "a row violates a constraint";
    return *err->sqlstate ? "the server reported an error" : NULL;
}

/* Returns `message` without a leading "line N: ". */
static const char *skip_line_number(const char *message)
{
    int length = 0;

    (void)sscanf(message, "line %*[0-9]: %n", &length);
    return message + length;
}

/* Returns the length of `text` up to the first position at which a value may begin. */
static size_t get_clause_length(const char *text)
{
    static const char DELIMITERS[] = "\"':;,([{=\n";
    /* Most values are in quotes, in parentheses or after a colon. Some follow these words. */
    static const char *const WORDS_BEFORE_VALUE[] = {" with id ", " with key ", " hold ", "topic "};
    size_t length = strcspn(text, DELIMITERS);

    /* The apostrophe of a possessive is not a quote. */
    while (length && text[length - 1] != ' ' && text_has_prefix(text + length, "'s "))
        length += 1 + strcspn(text + length + 1, DELIMITERS);
    for (size_t i = 0; i < COUNT_OF(WORDS_BEFORE_VALUE); i++) {
        const char *words =
            memmem(text, length, WORDS_BEFORE_VALUE[i], strlen(WORDS_BEFORE_VALUE[i]));

        if (words)
            length = (size_t)(words - text) + strlen(WORDS_BEFORE_VALUE[i]);
    }
    return length;
}

/* Appends the first clause of `message`. It replaces one quoted text, and ends at several. */
static void append_first_clause(struct buf *out, const char *message)
{
    const char *end = message + get_clause_length(message);
    const char *closing_quote = *end == '"' ? strchr(end + 1, '"') : NULL;

    buf_add(out, message, (size_t)(end - message));
    if (*end == '"')
        buf_add_text(out, "\"...\"");
    if (closing_quote && !strchr(closing_quote + 1, '"'))
        buf_add(out, closing_quote + 1, get_clause_length(closing_quote + 1));
    while (out->len && out->data[out->len - 1] == ' ')
        out->len--;
    /* A server's message may have any encoding. */
    for (size_t i = 0; i < out->len; i++)
        if ((unsigned char)out->data[i] < ' ' || (unsigned char)out->data[i] > '~')
            out->data[i] = '?';
}

struct stage_error stage_error_summarize(const struct error *err)
{
    struct stage_error result = {.time_ms = clock_get_wall_ms(), .status = err->status};
    const char *description = describe_data_error(err);
    struct buf clause = {0};
    const char *message = skip_line_number(err->message);

    /* After a line number, this prefix is a sink's own, and names the operation and the table. */
    if (!description || (message != err->message && text_has_prefix(message, "could not apply ")))
        append_first_clause(&clause, message);
    if (description)
        buf_printf(&clause, "%s%s", clause.len ? ": " : "", description);
    stage_set_text(result.summary, buf_get_text(&clause));
    memcpy(result.sqlstate, err->sqlstate, sizeof result.sqlstate);
    buf_release(&clause);
    return result;
}
