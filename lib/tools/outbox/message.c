#include "tools/outbox/message.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/map.h"
#include "base/wait.h"
#include "pipe/rewriter.h"
#include "types/text.h"

enum { MIN_SECRET_LENGTH = 16, WARNING_INTERVAL_MS = 60000 };

/* Each kind has its own rate limit, so that a flood of one kind does not hide the others. */
enum warning_kind { WARNING_DROPPED, WARNING_UNTRUSTED, WARNING_UNROUTABLE, WARNING_KINDS };

struct outbox_message_handler {
    const struct message_options *options;
    struct text_list prefixes;
    struct router *router;
    struct map secrets; /* a set */
    struct scanned_message message;
    struct buf prefix;
    struct buf redacted_line;
    int64_t warning_due_ms[WARNING_KINDS];
    int64_t suppressed_count;
};

static bool load_secrets(struct outbox_message_handler *handler, const char *path,
                         struct error *err)
{
    struct buf file = {0};
    bool ok = file_read(path, &file, err);
    bool are_long_enough = true;

    for (const char *line = buf_get_text(&file); ok && *(line += strspn(line, "\r\n"));) {
        struct span secret = {line, strcspn(line, "\r\n")};

        are_long_enough &= secret.len >= MIN_SECRET_LENGTH;
        *map_put(&handler->secrets, secret) = handler;
        line += secret.len;
    }
    buf_release(&file);
    return ok && ((handler->secrets.count && are_long_enough) ||
                  error_set(err, STATUS_LOCAL,
                            "invalid --secret-file \"%s\": expected one secret of at least %d "
                            "characters on each line",
                            path, MIN_SECRET_LENGTH));
}

struct outbox_message_handler *outbox_message_handler_new(const struct message_options *options,
                                                          struct router *router, struct error *err)
{
    static const char *default_prefixes[] = {"outbox"};
    struct outbox_message_handler *handler = mem_alloc_zeroed(1, sizeof *handler);

    handler->options = options;
    handler->router = router;
    handler->prefixes = options->prefixes.count
                            ? options->prefixes
                            : (struct text_list){.items = default_prefixes, .count = 1};
    if (!options->secret_path || load_secrets(handler, options->secret_path, err))
        return handler;
    outbox_message_handler_free(handler);
    return NULL;
}

static void log_suppressed_count(struct outbox_message_handler *handler)
{
    if (handler->suppressed_count)
        log_warning("further messages that were not routed: %" PRId64, handler->suppressed_count);
    handler->suppressed_count = 0;
}

void outbox_message_handler_free(struct outbox_message_handler *handler)
{
    if (!handler)
        return;
    log_suppressed_count(handler);
    map_release(&handler->secrets);
    buf_release(&handler->prefix);
    buf_release(&handler->redacted_line);
    free(handler);
}

/* Logs `reason` as a warning, unless the rate limit suppresses it, and clears it. */
static void warn_about_message(struct outbox_message_handler *handler, enum warning_kind kind,
                               const struct change *change, const char *action,
                               struct error *reason)
{
    if (clock_get_monotonic_ms() < handler->warning_due_ms[kind]) {
        handler->suppressed_count++;
        error_clear(reason);
        return;
    }
    handler->warning_due_ms[kind] = clock_get_monotonic_ms() + WARNING_INTERVAL_MS;
    log_suppressed_count(handler);
    error_prefix(reason, "the message at " LSN_FORMAT " is %s", LSN_ARGS(change->position.lsn),
                 action);
    error_warn(reason);
}

/* Returns the outbox prefix that `value` spells, or NULL. Sets *secret for PREFIX:SECRET. */
static const char *match_prefix(struct outbox_message_handler *handler, struct value value,
                                struct span *secret)
{
    struct span text =
        value.kind == VALUE_STRING ? value_text(value, &handler->prefix) : span_from_text("");

    for (size_t i = 0; i < handler->prefixes.count; i++)
        if (span_equals_text(text, handler->prefixes.items[i]))
            return handler->prefixes.items[i];
    for (size_t i = 0; handler->secrets.count && i < handler->prefixes.count; i++) {
        size_t length = strlen(handler->prefixes.items[i]);

        if (text.len > length && memcmp(text.data, handler->prefixes.items[i], length) == 0 &&
            text.data[length] == ':') {
            *secret = (struct span){text.data + length + 1, text.len - length - 1};
            return handler->prefixes.items[i];
        }
    }
    return NULL;
}

/* Returns the line of `change` with `prefix` in place of its own prefix, which may hold a secret.
 */
static struct span redact_line(struct outbox_message_handler *handler, const struct change *change,
                               const char *prefix)
{
    struct value original = handler->message.prefix;
    size_t start = (size_t)(original.data - change->line.data);
    size_t end = start + original.len;

    handler->redacted_line.len = 0;
    buf_add_span(&handler->redacted_line, (struct span){change->line.data, start});
    text_quote(&handler->redacted_line, span_from_text(prefix));
    buf_add_span(&handler->redacted_line,
                 (struct span){change->line.data + end, change->line.len - end});
    return buf_get_span(&handler->redacted_line);
}

static void describe_refusal(const struct outbox_message_handler *handler, struct error *reason)
{
    if (handler->secrets.count) {
        error_fill(reason, STATUS_PERMANENT, "its prefix has no secret of --secret-file");
        return;
    }
    error_fill(reason, STATUS_PERMANENT, "a role without privileges may have emitted it");
    error_write(&reason->hint, "Revoke EXECUTE on pg_logical_emit_message from PUBLIC, or use "
                               "--secret-file; see LOGICAL MESSAGES in pgcdc-outbox(1).");
}

static bool routes_untrusted(const struct message_options *options)
{
    return options->on_untrusted ? options->on_untrusted == UNTRUSTED_ROUTE : !options->secret_path;
}

static void route_message(struct outbox_message_handler *handler, const struct change *change,
                          const char *prefix, struct span secret, struct buf *out)
{
    bool has_secret = secret.len && map_get(&handler->secrets, secret);
    bool is_flagged = change_is_untrusted(change);
    bool is_trusted = handler->secrets.count ? has_secret : !is_flagged;
    bool is_accepted = is_trusted || routes_untrusted(handler->options);
    struct error reason = {0};
    size_t start = out->len;
    bool is_routable = router_route_message(handler->router, change, handler->message.content,
                                            !is_trusted, out, &reason);

    if (!is_routable && !is_trusted) {
        warn_about_message(handler, WARNING_DROPPED, change, "dropped", &reason);
        return;
    }
    if (!is_routable || !is_accepted) {
        struct change redacted = *change;

        out->len = start;
        redacted.line = redact_line(handler, change, prefix);
        if (!is_accepted)
            describe_refusal(handler, &reason);

        bool is_dead_letter = router_add_rejected_message(handler->router, &redacted,
                                                          reason.message, !is_trusted, out);

        warn_about_message(handler, is_accepted ? WARNING_UNROUTABLE : WARNING_UNTRUSTED, change,
                           is_dead_letter ? "a dead letter" : "passed on without a topic", &reason);
        if (!is_dead_letter)
            rewriter_copy_change(&redacted, out);
    }
}

bool outbox_message_handler_process(struct outbox_message_handler *handler,
                                    const struct change *change, struct buf *out, struct error *err)
{
    struct span secret = {0};

    if (!change_scan_message(change, &handler->message, err))
        return false;

    const char *prefix = match_prefix(handler, handler->message.prefix, &secret);
    if (!prefix) {
        rewriter_copy_change(change, out);
    } else if (span_equals_text(value_json(handler->message.transactional), "true")) {
        route_message(handler, change, prefix, secret, out);
    } else {
        struct error reason = {0};

        error_fill(&reason, STATUS_PERMANENT,
                   "it is not transactional, so its transaction may have been rolled back");
        warn_about_message(handler, WARNING_DROPPED, change, "dropped", &reason);
    }
    return true;
}
