#include "tools/filter/rule_file.h"

#include <stdlib.h>
#include <strings.h>

#include "base/identifier.h"
#include "tools/filter/compiled_rule.h"
#include "types/text.h"

#define BLANKS " \t"

/* Appends `text`, which it steals. */
static void append_text(struct text_list *list, char *text)
{
    list->items = mem_resize(list->items, list->count + 1, sizeof *list->items);
    list->items[list->count++] = text;
}

static void release_texts(struct text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->items[i]);
    free(list->items);
}

/* Expands TABLE.A,B to TABLE.A and TABLE.B. An item with a dot names its own table. */
static void append_kept_columns(struct text_list *list, const char *value)
{
    struct span table_prefix = {value, 0};

    for (const char *item = value;;) {
        const char *end = identifier_find_delimiter(item, ",");
        const char *column = item;

        for (const char *dot; (dot = identifier_find_delimiter(column, ".,")) < end;)
            column = dot + 1;
        if (column > item)
            table_prefix = (struct span){item, (size_t)(column - item)};

        size_t length = (size_t)(end - column);

        while (length && column[length - 1] == ' ')
            length--;
        append_text(list, mem_format("%.*s%.*s", SPAN_ARGS(table_prefix), (int)length, column));
        if (!*end)
            return;
        item = end + 1 + strspn(end + 1, BLANKS);
    }
}

static struct text_list *get_rule_list(struct rule_collection *collection, enum rule_kind kind)
{
    return kind == RULE_NONE ? &collection->passed_columns : &collection->spec.rules[kind];
}

static void add_rule(struct rule_collection *collection, enum rule_kind kind, const char *value)
{
    if (kind == RULE_KEEP)
        append_kept_columns(get_rule_list(collection, kind), value);
    else
        append_text(get_rule_list(collection, kind), mem_copy_text(value));
}

void rule_collection_add_options(struct rule_collection *collection, const struct filter_spec *spec,
                                 struct text_list passed_columns)
{
    for (int kind = 0; kind < RULE_KINDS; kind++) {
        struct text_list values = kind == RULE_NONE ? passed_columns : spec->rules[kind];

        for (size_t i = 0; i < values.count; i++)
            add_rule(collection, (enum rule_kind)kind, values.items[i]);
    }
    for (size_t i = 0; i < spec->only_ops.count; i++)
        append_text(&collection->spec.only_ops, mem_copy_text(spec->only_ops.items[i]));
    for (size_t i = 0; i < spec->excluded_ops.count; i++)
        append_text(&collection->spec.excluded_ops, mem_copy_text(spec->excluded_ops.items[i]));
}

void rule_collection_release(struct rule_collection *collection)
{
    for (size_t kind = 0; kind < RULE_KINDS; kind++)
        release_texts(&collection->spec.rules[kind]);
    release_texts(&collection->spec.only_ops);
    release_texts(&collection->spec.excluded_ops);
    release_texts(&collection->passed_columns);
}

/* Removes a comment, a shell's line continuation, and the blanks around the rest. */
static char *trim_line(char *line)
{
    char *start = line + strspn(line, BLANKS);
    char *end = start;

    for (char quote = '\0';
         *end && (quote || *end != '#' || (end > start && !strchr(BLANKS, end[-1]))); end++) {
        if (*end == quote)
            quote = '\0';
        else if (!quote && strchr("'\"", *end) && strchr(end + 1, *end))
            quote = *end;
    }
    if (end - start >= 2 && end[-1] == '\\' && strchr(BLANKS, end[-2]))
        end--;
    while (end > start && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    return start;
}

/* Removes the quotes that a shell would need around `value`. Those of a table's name stay. */
static char *strip_shell_quotes(char *value, bool is_table_name)
{
    char *closing =
        *value == '\'' || (*value == '"' && !is_table_name) ? strchr(value + 1, *value) : NULL;

    if (!closing || closing[1])
        return value;
    *closing = '\0';
    return value + 1;
}

static bool validate_rule(enum rule_kind kind, const char *text, struct error *err)
{
    struct compiled_rule compiled = {0};
    struct filter_rule rule;
    bool ok =
        filter_rule_parse(&rule, kind, text, err) && compiled_rule_init(&compiled, &rule, err);

    compiled_rule_release(&compiled);
    filter_rule_release(&rule);
    return ok;
}

static bool add_checked_rule(struct rule_collection *collection, enum rule_kind kind, char *value,
                             struct error *err)
{
    struct text_list *list = get_rule_list(collection, kind);
    size_t first_index = list->count;

    add_rule(collection, kind,
             strip_shell_quotes(value, kind == RULE_ONLY || kind == RULE_EXCLUDE));
    for (size_t i = first_index; i < list->count; i++)
        if (!validate_rule(kind, list->items[i], err))
            return false;
    return true;
}

static bool add_checked_operations(struct text_list *list, char *value, struct error *err)
{
    struct filter_rules rules;

    append_text(list, mem_copy_text(strip_shell_quotes(value, false)));

    bool ok = filter_rules_parse(
        &rules, &(struct filter_spec){.only_ops = {&list->items[list->count - 1], 1}}, err);
    filter_rules_release(&rules);
    return ok;
}

/* Adds `line`: the name of an option, with or without its dashes, and its value. */
static bool add_line(struct rule_collection *collection, char *line, struct error *err)
{
    char *name_end = line + strcspn(line, BLANKS "=");
    char *value = name_end + strspn(name_end, BLANKS);

    value += *value == '=';
    value += strspn(value, BLANKS);
    *name_end = '\0';

    const char *name = strcmp(line, "-t") == 0   ? rule_kind_get_option(RULE_ONLY)
                       : strcmp(line, "-T") == 0 ? rule_kind_get_option(RULE_EXCLUDE)
                                                 : line + strspn(line, "-");

    if (strcasecmp(name, "op") == 0)
        return add_checked_operations(&collection->spec.only_ops, value, err);
    if (strcasecmp(name, "exclude-op") == 0)
        return add_checked_operations(&collection->spec.excluded_ops, value, err);
    /* Downwards, because several kinds have the name of RULE_MASK. */
    for (int kind = RULE_KINDS; kind-- > 0;)
        if (strcasecmp(name, rule_kind_get_option((enum rule_kind)kind)) == 0)
            return add_checked_rule(collection, (enum rule_kind)kind, value, err);
    error_set(err, STATUS_LOCAL, "unknown rule \"%s\"", line);
    return error_hint(err,
                      "Begin each line with table, exclude-table, op, exclude-op, where, keep, "
                      "drop, mask, hash, pass or rename, and a comment with #.");
}

bool rule_collection_add_file(struct rule_collection *collection, struct span text,
                              struct error *err)
{
    text = span_strip_bom(text);
    if (text.len && (memchr(text.data, '\0', text.len) || !text_is_utf8(text))) {
        error_set(err, STATUS_LOCAL, "the file is not UTF-8 text");
        return error_hint(err, "Save it in the encoding UTF-8.");
    }

    char *copy = mem_copy_span(text.len ? text.data : "", text.len);
    size_t line_number = 0;
    size_t rule_count = 0;
    bool ok = true;

    for (char *next = copy; ok && *next;) {
        char *line = next;
        char *end = line + strcspn(line, "\r\n");

        next = end + (text_has_prefix(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        line = trim_line(line);
        line_number++;
        rule_count += *line != '\0';
        ok = !*line || add_line(collection, line, err) ||
             error_context(err, "line %zu", line_number);
    }
    free(copy);
    /* A file that was emptied by accident would let everything pass. */
    return ok && (rule_count || error_set(err, STATUS_LOCAL, "the file has no rules"));
}
