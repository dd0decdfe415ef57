/* pgcdc-claim-check fetch: reads and verifies the objects of references, and restores the values.
 */
#include <stdlib.h>
#include <strings.h>

#include "base/units.h"
#include "format/claim_check_marker.h"
#include "format/scanner.h"
#include "pipe/rewriter.h"
#include "tools/claim_check/claim_check.h"
#include "tools/claim_check/line_editor.h"
#include "tools/claim_check/reference.h"

struct fetch_command {
    struct rewriter rewriter;
    const struct claim_check_options *options;
    struct object_store *store;
    struct line_editor editor;
    struct fields paths; /* of the marker */
    struct fields path;
    struct fields nested; /* the parent of a reference, or the headers */
    struct buf bytes;
    struct buf scratch;
};

/* Returns the key of `url`, which is relative or under the store's root; or NULL. */
static const char *resolve_key(const struct object_store *store, const char *url, struct error *err)
{
    const char *location = object_store_get_location(store);
    const char *key = text_has_prefix(url, "file:///") ? url + strlen("file://") : url;

    if (text_has_prefix(key, location) && key[strlen(location)] == '/')
        key += strlen(location) + 1;
    if (object_key_is_valid(key))
        return key;
    error_set(err, STATUS_PERMANENT, "reference \"%.200s\" is not under %s", url, location);
    return NULL;
}

/* Replaces command->bytes with the verified object of `reference`. */
static bool read_object(struct fetch_command *command, const struct claim_reference *reference,
                        struct error *err)
{
    const char *location = object_store_get_location(command->store);
    const char *key = resolve_key(command->store, reference->url, err);
    struct claim_reference actual = {0};
    bool exists;

    if (!key)
        return false;
    if (reference->size + command->editor.replacements.len > (uint64_t)command->options->max_line ||
        reference->size > (uint64_t)command->options->max_line)
        return error_set(err, STATUS_PERMANENT,
                         "object %s/%s of %" PRIu64 " bytes exceeds --max-line", location, key,
                         reference->size);
    if (!object_store_get_size(command->store, key, &exists, &actual.size, err))
        return false;
    if (!exists)
        return error_set(err, STATUS_PERMANENT, "object %s/%s does not exist", location, key);
    if (actual.size != reference->size)
        return error_set(err, STATUS_PERMANENT,
                         "object %s/%s has %" PRIu64 " bytes, expected %" PRIu64, location, key,
                         actual.size, reference->size);
    command->bytes.len = 0;
    if (!object_store_read(command->store, key, (struct object_range){0}, &command->bytes, NULL,
                           err))
        return false;
    claim_reference_set_digest(&actual, buf_get_span(&command->bytes));
    return strcasecmp(actual.sha256, reference->sha256) == 0 ||
           error_set(err, STATUS_PERMANENT,
                     "object %s/%s does not have the SHA-256 of its reference", location, key);
}

/* Replaces `target` with the value that `reference_json` refers to. Frees reference->url. */
static bool restore_value(struct fetch_command *command, struct value reference_json,
                          struct value target, struct claim_reference *reference, struct error *err)
{
    bool ok =
        claim_reference_parse(reference, reference_json, err) &&
        read_object(command, reference, err) &&
        claim_object_to_value((struct span){buf_get_text(&command->bytes), command->bytes.len},
                              reference->encoding,
                              line_editor_replace(&command->editor, value_json(target)), err);

    free(reference->url);
    return ok;
}

static bool restore_outbox_payload(struct fetch_command *command, const struct change *change,
                                   struct error *err)
{
    struct scanned_outbox_event event = change_get_outbox_event(change);
    struct claim_reference reference;

    if (event.headers.kind != VALUE_OBJECT || event.payload.kind == VALUE_ABSENT)
        return true;
    if (!fields_scan(&command->nested, value_json(event.headers), err))
        return false;

    const struct field *header = claim_check_find_marker(&command->nested);
    if (!header || !value_is_set(header->value))
        return true;
    if (!restore_value(command, header->value, event.payload, &reference, err))
        return false;
    if (reference.has_replaced_null)
        buf_add_text(line_editor_replace(&command->editor, value_json(header->value)), "null");
    else
        line_editor_remove_member(&command->editor, &command->nested, header);
    return true;
}

static bool refuse_marker(struct error *err)
{
    return error_set(err, STATUS_PERMANENT,
                     "\"" CLAIM_CHECK_MARKER
                     "\" must list distinct members of before, after or message");
}

/* Sets *value to the member that an entry of the marker names. It is absent if it was dropped. */
static bool find_marked_value(struct fetch_command *command, const struct change *change,
                              struct value entry, struct value *value, struct error *err)
{
    const struct fields *path = &command->path;
    const struct fields *parent = &command->nested;
    struct value message = fields_get(&change->members, "message");

    if (entry.kind != VALUE_ARRAY || !fields_scan(&command->path, value_json(entry), err) ||
        path->count != 2)
        return refuse_marker(err);
    if (value_spells(path->items[0].value, span_from_text("before")))
        parent = &change->before;
    else if (value_spells(path->items[0].value, span_from_text("after")))
        parent = &change->after;
    else if (!value_spells(path->items[0].value, span_from_text("message")) ||
             message.kind != VALUE_OBJECT ||
             !fields_scan(&command->nested, value_json(message), err))
        return refuse_marker(err);

    struct span name = value_text(path->items[1].value, &command->scratch);
    *value = (struct value){0};
    for (size_t i = 0; i < parent->count; i++)
        if (value_spells(parent->items[i].name, name))
            *value = parent->items[i].value;
    return !value_is_set(*value) || !line_editor_has_edit(&command->editor, value_json(*value)) ||
           refuse_marker(err);
}

static bool restore_marked_values(struct fetch_command *command, const struct change *change,
                                  const struct field *marker, struct error *err)
{
    if (marker->value.kind != VALUE_ARRAY ||
        !fields_scan(&command->paths, value_json(marker->value), err))
        return refuse_marker(err);
    for (size_t i = 0; i < command->paths.count; i++) {
        struct claim_reference reference;
        struct value value;

        if (!find_marked_value(command, change, command->paths.items[i].value, &value, err) ||
            (value_is_set(value) && !restore_value(command, value, value, &reference, err)))
            return false;
    }
    line_editor_remove_member(&command->editor, &change->members, marker);
    return true;
}

static bool rewrite_change(struct rewriter *rewriter, const struct change *change, struct buf *out,
                           struct error *err)
{
    struct fetch_command *command = (struct fetch_command *)rewriter;
    const struct field *marker = claim_check_find_marker(&change->members);
    bool ok = marker ? restore_marked_values(command, change, marker, err)
                     : change->op != 'm' || restore_outbox_payload(command, change, err);

    if (!ok) {
        error_context(err, "change at commit_lsn %s", lsn_format(change->position.commit_lsn).text);
        /* An error with a hint is one of the store, such as wrong credentials, not of this line. */
        if (err->status != STATUS_PERMANENT || err->hint)
            return false;
        if (command->options->on_unresolved != UNRESOLVED_PASS)
            return error_hint(err, "Check --url, or restore the object. --unresolved=pass passes "
                                   "the line on with its references.");
        error_warn(err);
        line_editor_discard(&command->editor);
    }
    line_editor_write(&command->editor, change->line, out);
    return true;
}

bool claim_check_fetch(const struct claim_check_options *options, struct error *err)
{
    struct fetch_command command = {
        .rewriter = {.rewrite_change = rewrite_change, .accepts_references = true},
        .options = options,
        .store = object_store_open(&options->storage, err),
    };
    bool ok = command.store && rewriter_run(&command.rewriter, options->max_line, err);

    object_store_close(command.store);
    line_editor_release(&command.editor);
    fields_release(&command.paths);
    fields_release(&command.path);
    fields_release(&command.nested);
    buf_release(&command.bytes);
    buf_release(&command.scratch);
    return ok;
}
