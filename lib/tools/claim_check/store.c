/* pgcdc-claim-check store: chooses the values to move, stores them, and writes their references. */
#include <stdlib.h>

#include "base/units.h"
#include "format/claim_check_marker.h"
#include "format/scanner.h"
#include "pipe/rewriter.h"
#include "tools/claim_check/claim_check.h"
#include "tools/claim_check/line_editor.h"
#include "tools/claim_check/reference.h"
#include "types/text.h"

/* An estimate of what a reference and its entry in the marker add to a line. */
enum { REFERENCE_SIZE = 320 };

/* A value that may be moved. */
struct movable_value {
    const char *parent; /* the member of the line that holds it */
    struct field field;
};

struct store_command {
    struct rewriter rewriter;
    const struct claim_check_options *options;
    struct object_store *store;
    struct line_editor editor;
    struct movable_value *values;
    size_t value_count;
    size_t value_capacity;
    struct fields nested; /* the message or the headers */
    struct buf bytes;
    struct buf scratch;
};

/* Writes the object unless it exists, as it does in a replay. */
static bool write_object_once(struct object_store *store, const char *key, struct span bytes,
                              struct error *err)
{
    bool is_remote = strstr(object_store_get_location(store), "://") != NULL;
    bool exists, is_created;
    uint64_t size;

    if (!object_store_get_size(store, key, &exists, &size, err))
        return false;
    if (!exists || size != bytes.len)
        return object_store_write(store, key, bytes, err);
    /* This keeps the file, and syncs its directory, which a killed writer may not have done. */
    return is_remote || object_store_create(store, key, (struct span){0}, &is_created, err);
}

/*
 * Stores `value`, and replaces command->scratch with its reference. The key has the commit's
 * position, so that no new event depends on an old object that is about to expire.
 */
static bool store_value(struct store_command *command, const struct change *change,
                        struct value value, struct claim_reference reference, struct error *err)
{
    const char *location = object_store_get_location(command->store);

    reference.encoding = claim_object_from_value(value, reference.encoding, &command->bytes);
    claim_reference_set_digest(&reference, buf_get_span(&command->bytes));

    char *key = mem_format("%08X/%08X-%s", LSN_ARGS(change->position.commit_lsn), reference.sha256);
    bool ok = write_object_once(command->store, key, buf_get_span(&command->bytes), err);

    /* A directory may be mounted at another path where the line is read. */
    reference.url =
        strstr(location, "://") ? mem_format("%s/%s", location, key) : mem_copy_text(key);
    command->scratch.len = 0;
    claim_reference_write(&reference, &command->scratch);
    free(reference.url);
    free(key);
    return ok;
}

static bool must_move(const struct store_command *command, struct value value, size_t line_size)
{
    return value.kind >= VALUE_STRING &&
           (value.len > command->options->threshold ||
            ((int64_t)line_size > command->options->line_threshold && value.len > REFERENCE_SIZE));
}

static bool store_outbox_payload(struct store_command *command, const struct change *change,
                                 const struct scanned_outbox_event *event, struct error *err)
{
    struct line_editor *editor = &command->editor;
    struct fields *headers = &command->nested;

    if (!must_move(command, event->payload, change->line.len))
        return true;
    if (event->headers.kind != VALUE_OBJECT)
        return error_set(err, STATUS_PERMANENT,
                         "an outbox event needs \"headers\" for its reference");
    if (!fields_scan(headers, value_json(event->headers), err))
        return false;

    const struct field *header = claim_check_find_marker(headers);
    if (header && value_is_set(header->value))
        return true;
    if (!store_value(command, change, event->payload,
                     (struct claim_reference){.has_replaced_null = header != NULL}, err))
        return false;

    /* A null payload would be a tombstone in Kafka, so it holds the reference too. */
    struct span reference = buf_get_span(&command->scratch);
    buf_add_span(line_editor_replace(editor, value_json(event->payload)), reference);
    text_quote(header ? line_editor_replace(editor, value_json(header->value))
                      : line_editor_add_member(editor, headers, CLAIM_CHECK_MARKER),
               reference);
    return true;
}

static void add_movable_value(struct store_command *command, const char *parent, struct field field)
{
    command->values = mem_grow(command->values, &command->value_capacity, command->value_count + 1,
                               sizeof *command->values);
    command->values[command->value_count++] = (struct movable_value){parent, field};
}

static void add_non_key_columns(struct store_command *command, const struct change *change,
                                const char *parent, const struct fields *row)
{
    for (size_t i = 0; i < row->count; i++) {
        struct span name = value_text(row->items[i].name, &command->scratch);
        bool is_key = false;

        for (size_t k = 0; k < change->key.count; k++)
            is_key |= value_spells(change->key.items[k].name, name);
        if (!is_key)
            add_movable_value(command, parent, row->items[i]);
    }
}

static bool add_message_content(struct store_command *command, const struct change *change,
                                struct error *err)
{
    struct value message = fields_get(&change->members, "message");

    if (message.kind != VALUE_OBJECT)
        return true;
    if (!fields_scan(&command->nested, value_json(message), err))
        return false;
    for (size_t i = 0; i < command->nested.count; i++)
        if (NAME_EQUALS(command->nested.items[i].name, "content"))
            add_movable_value(command, "message", command->nested.items[i]);
    return true;
}

/* Orders by descending size, and then as in the line. */
static int compare_by_size(const void *a, const void *b)
{
    struct value first = ((const struct movable_value *)a)->field.value;
    struct value second = ((const struct movable_value *)b)->field.value;

    if (first.len != second.len)
        return first.len < second.len ? 1 : -1;
    return (first.data > second.data) - (first.data < second.data);
}

/* Adds the marker, which lists the first `moved_count` values as [PARENT, NAME]. */
static void add_marker(struct store_command *command, const struct change *change,
                       size_t moved_count)
{
    struct buf *out =
        line_editor_add_member(&command->editor, &change->members, CLAIM_CHECK_MARKER);

    for (size_t i = 0; i < moved_count; i++)
        buf_printf(out, "%c[\"%s\",%.*s]", i ? ',' : '[', command->values[i].parent,
                   SPAN_ARGS(value_json(command->values[i].field.name)));
    buf_add_char(out, ']');
}

/* Moves command->values, the largest first, while a threshold is exceeded. */
static bool store_largest_values(struct store_command *command, const struct change *change,
                                 struct error *err)
{
    bool is_message = change->op == 'm';
    struct claim_reference reference = {.encoding = is_message ? ENCODING_BASE64 : ENCODING_TEXT};
    size_t line_size = change->line.len;
    size_t moved_count = 0;

    if (command->value_count > 1)
        qsort(command->values, command->value_count, sizeof *command->values, compare_by_size);
    for (size_t i = 0; i < command->value_count; i++) {
        struct value value = command->values[i].field.value;

        if (!must_move(command, value, line_size))
            continue;
        if (!store_value(command, change, value, reference, err))
            return false;

        /* Readers of a message require its content to be a string. */
        (is_message ? text_quote
                    : buf_add_span)(line_editor_replace(&command->editor, value_json(value)),
                                    buf_get_span(&command->scratch));
        line_size = line_size - value.len + REFERENCE_SIZE;
        command->values[moved_count++] = command->values[i];
    }
    if (moved_count)
        add_marker(command, change, moved_count);
    return true;
}

static bool store_values(struct store_command *command, const struct change *change,
                         struct error *err)
{
    command->value_count = 0;
    if (change->op != 'm') {
        add_non_key_columns(command, change, "before", &change->before);
        add_non_key_columns(command, change, "after", &change->after);
        return store_largest_values(command, change, err);
    }

    struct scanned_outbox_event event = change_get_outbox_event(change);
    if (value_is_set(event.topic))
        return store_outbox_payload(command, change, &event, err);
    return add_message_content(command, change, err) && store_largest_values(command, change, err);
}

static bool rewrite_change(struct rewriter *rewriter, const struct change *change, struct buf *out,
                           struct error *err)
{
    struct store_command *command = (struct store_command *)rewriter;
    int64_t line_size = (int64_t)change->line.len;
    bool is_large =
        line_size > command->options->threshold || line_size > command->options->line_threshold;

    if (is_large && !claim_check_find_marker(&change->members) &&
        !store_values(command, change, err))
        return false;
    line_editor_write(&command->editor, change->line, out);
    return true;
}

bool claim_check_store(const struct claim_check_options *options, struct error *err)
{
    struct store_command command = {
        .rewriter = {.rewrite_change = rewrite_change, .accepts_references = true},
        .options = options,
        .store = object_store_open(&options->storage, err),
    };
    bool ok = command.store && rewriter_run(&command.rewriter, options->max_line, err);

    object_store_close(command.store);
    line_editor_release(&command.editor);
    free(command.values);
    fields_release(&command.nested);
    buf_release(&command.bytes);
    buf_release(&command.scratch);
    return ok;
}
