/* Interprets the members of a change line, and checks that the required ones are present. */
#include "format/scanner.h"

#include <endian.h>

#include "base/map.h"
#include "base/units.h"
#include "format/tokenizer.h"

/* Converts eight bytes of a JSON number at once. Returns false unless all of them are digits. */
static inline bool parse_eight_digits(const char *p, uint64_t *n)
{
    uint64_t word;

    memcpy(&word, p, sizeof word);
    word = le64toh(word) ^ 0x3030303030303030U;
    if (word & 0xF0F0F0F0F0F0F0F0U)
        return false;
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFU;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFU;
    *n = (word * 10000 + (word >> 32)) & 0xFFFFFFFFU;
    return true;
}

static inline bool parse_unsigned(struct value value, uint64_t *n)
{
    enum { SAFE_DIGITS = 19 };
    uint64_t sum = 0;
    size_t i = value.len >= 8 && parse_eight_digits(value.data, &sum) ? 8 : 0;

    if (value.kind != VALUE_NUMBER || value.len > SAFE_DIGITS)
        return false;
    for (; i < value.len; i++) {
        unsigned digit = (unsigned)(value.data[i] - '0');

        if (digit > 9)
            return false;
        sum = sum * 10 + digit;
    }
    *n = sum;
    return sum <= INT64_MAX;
}

static inline void parse_timestamp(struct value value, int64_t *ms)
{
    uint64_t n;

    if (parse_unsigned(value, &n))
        *ms = (int64_t)n;
    else
        parse_i64(value_json(value), ms);
}

static bool parse_source(struct change *change, struct error *err)
{
    enum { HAS_LSN = 1, HAS_COMMIT_LSN = 2, HAS_SEQ = 4, HAS_INVALID = 8 };
    unsigned positions = 0;

    for (size_t i = 0; i < change->source.count; i++) {
        const struct field *field = &change->source.items[i];

        if (NAME_EQUALS(field->name, "schema"))
            change->schema = field->value;
        else if (NAME_EQUALS(field->name, "table"))
            change->table = field->value;
        else if (NAME_EQUALS(field->name, "txId"))
            parse_unsigned(field->value, &change->xid);
        else if (NAME_EQUALS(field->name, "lsn"))
            positions |=
                parse_unsigned(field->value, &change->position.lsn) ? HAS_LSN : HAS_INVALID;
        else if (NAME_EQUALS(field->name, "commit_lsn"))
            positions |= parse_unsigned(field->value, &change->position.commit_lsn) ? HAS_COMMIT_LSN
                                                                                    : HAS_INVALID;
        else if (NAME_EQUALS(field->name, "seq"))
            positions |=
                parse_unsigned(field->value, &change->position.seq) ? HAS_SEQ : HAS_INVALID;
        else if (NAME_EQUALS(field->name, "ts_ms"))
            parse_timestamp(field->value, &change->ts_ms);
        else if (NAME_EQUALS(field->name, "partition") && field->value.kind == VALUE_STRING)
            change->partition = field->value;
    }
    if (positions != (HAS_LSN | HAS_COMMIT_LSN | HAS_SEQ)) {
        error_set(err, STATUS_PERMANENT,
                  "a change needs whole numbers in source.commit_lsn, source.lsn and source.seq");
        if (fields_get(&change->source, "connector").kind)
            error_hint(err,
                       "This looks like an event of Debezium. pgcdc-kafka consume reads those.");
        return false;
    }
    if (change->op != 'm' &&
        (change->schema.kind != VALUE_STRING || change->table.kind != VALUE_STRING))
        return error_set(err, STATUS_PERMANENT, "a change needs source.schema and source.table");
    return true;
}

static inline char parse_operation(struct value op)
{
    static const char *const OPS[] = {"c", "u", "r", "d", "t", "m"};

    for (size_t i = 0; i < COUNT_OF(OPS) && op.kind == VALUE_STRING; i++)
        if (op.len == 3 ? op.data[1] == *OPS[i] : value_spells(op, span_from_text(OPS[i])))
            return *OPS[i];
    return 0;
}

static inline bool has_wrong_kind(const struct fields *fields, enum value_kind kind)
{
    return value_is_set(fields->whole) && fields->whole.kind != kind;
}

static bool validate_change(struct change *change, struct value op, struct error *err)
{
    change->op = parse_operation(op);
    if (!change->op)
        return error_set(err, STATUS_PERMANENT, "\"op\" is none of r, c, u, d, t and m");
    if (change->op != 'm' && (has_wrong_kind(&change->key, VALUE_OBJECT) ||
                              has_wrong_kind(&change->before, VALUE_OBJECT) ||
                              has_wrong_kind(&change->after, VALUE_OBJECT) ||
                              has_wrong_kind(&change->moved_to, VALUE_OBJECT) ||
                              has_wrong_kind(&change->moved_from, VALUE_OBJECT)))
        return error_set(err, STATUS_PERMANENT, "a key or row is neither an object nor null");
    if (has_wrong_kind(&change->unchanged, VALUE_ARRAY))
        return error_set(err, STATUS_PERMANENT, "\"unchanged\" is not an array");
    if ((change->op == 'r' || change->op == 'c' || change->op == 'u') &&
        !value_is_set(change->after.whole))
        return error_set(err, STATUS_PERMANENT, "a change with op \"%c\" needs \"after\"",
                         change->op);
    return parse_source(change, err);
}

/* fields_get() finds the first of two equal names, and jansson the last, so both are refused. */
static bool validate_control_line(const struct change *change, struct error *err)
{
    struct map names = {0};
    struct buf scratch = {0};

    for (size_t i = 0; i < change->members.count; i++)
        map_put(&names, value_text(change->members.items[i].name, &scratch));

    bool has_duplicate = names.count < change->members.count;

    map_release(&names);
    buf_release(&scratch);
    if (fields_get(&change->members, "ctl").kind != VALUE_STRING)
        return error_set(err, STATUS_PERMANENT, "the object has neither \"op\" nor \"ctl\"");
    return !has_duplicate || error_set(err, STATUS_PERMANENT, "a control line has a member twice");
}

/* Replaces `err` if the line shows a common mistake in the input format. Returns false. */
static bool diagnose_input_format(struct span json, struct error *err)
{
    if (span_equals_text(json, "{")) {
        error_set(err, STATUS_PERMANENT, "the input is pretty-printed JSON, not one object a line");
        return error_hint(err, "Give jq the option -c, or pass the input through \"jq -c .\".");
    }
    if (memmem(json.data, json.len, "}\r{", 3)) {
        error_set(err, STATUS_PERMANENT, "the input's lines end in a bare carriage return");
        return error_hint(err, "Pass it through \"tr '\\r' '\\n'\".");
    }
    if (json.data[0] == '[') {
        error_set(err, STATUS_PERMANENT,
                  "the input is a JSON array, pretty-printed or not, instead of one object a line");
        return error_hint(err, "Pass it through \"jq -c '.[]'\".");
    }
    return false;
}

static inline void clear_fields(struct fields *fields)
{
    fields->whole = (struct value){0};
    fields->count = 0;
}

bool change_scan(struct change *change, struct span line, struct error *err)
{
    struct span json = line.len && line.data[0] == '{' ? line : tokenizer_trim(line);

    clear_fields(&change->members);
    clear_fields(&change->source);
    clear_fields(&change->key);
    clear_fields(&change->before);
    clear_fields(&change->after);
    clear_fields(&change->unchanged);
    clear_fields(&change->moved_to);
    clear_fields(&change->moved_from);
    change->line = line;
    change->kind = LINE_BLANK;
    change->op = 0;
    change->schema = change->table = change->partition = (struct value){0};
    change->xid = 0;
    change->ts_ms = 0;
    if (!json.len)
        return true;
    if (!tokenizer_scan_line(change, line, err))
        return diagnose_input_format(tokenizer_trim(line), err);

    const struct field *first = change->members.items;
    struct value op = change->members.count && NAME_EQUALS(first->name, "op")
                          ? first->value
                          : fields_get(&change->members, "op");
    change->kind = value_is_set(op) ? LINE_CHANGE : LINE_CONTROL;
    return change->kind == LINE_CHANGE ? validate_change(change, op, err)
                                       : validate_control_line(change, err);
}

static bool has_true_member(const struct change *change, const char *name)
{
    return span_equals_text(value_json(fields_get(&change->members, name)), "true");
}

bool change_is_doubtful(const struct change *change)
{
    return has_true_member(change, "doubtful");
}

bool change_is_untrusted(const struct change *change)
{
    return has_true_member(change, "untrusted");
}

bool change_scan_message(const struct change *change, struct scanned_message *message,
                         struct error *err)
{
    struct fields members = {0};

    *message = (struct scanned_message){.whole = fields_get(&change->members, "message")};
    if (message->whole.kind != VALUE_OBJECT)
        return true;

    bool ok = fields_scan(&members, value_json(message->whole), err);

    if (ok) {
        message->prefix = fields_get(&members, "prefix");
        message->content = fields_get(&members, "content");
        message->transactional = fields_get(&members, "transactional");
    }
    fields_release(&members);
    return ok;
}

struct scanned_outbox_event change_get_outbox_event(const struct change *change)
{
    const struct fields *members = &change->members;

    return (struct scanned_outbox_event){fields_get(members, "topic"), fields_get(members, "key"),
                                         fields_get(members, "payload"),
                                         fields_get(members, "headers")};
}

void change_write_doubtful(const struct change *change, struct buf *out)
{
    struct span object = value_json(change->members.whole);

    buf_add(out, object.data, object.len - strlen("}"));
    buf_add_text(out, ",\"doubtful\":true}\n");
}
