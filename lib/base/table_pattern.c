#include "base/table_pattern.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/buf.h"
#include "base/identifier.h"

/* The programs keep the C locale, where a regular expression sees bytes. */
static const char UTF8_CHARACTER_REGEX[] = "([^\x80-\xBF][\x80-\xBF]*)";
static const char REGEX_OPERATORS[] = "^[|()*+?{";

/* Compiles the pattern at *text, up to an unquoted dot, as psql does. Advances *text. */
static bool compile_part(const char **text, regex_t *compiled)
{
    struct identifier_lexer lexer = {.next = *text};
    struct buf regex = {0};

    buf_add_text(&regex, "^(");
    for (char c; (c = identifier_next_char(&lexer, "."));) {
        if (strchr("$\\.", c) || (lexer.is_quoted && strchr(REGEX_OPERATORS, c)))
            buf_printf(&regex, "\\%c", c);
        else if (c == '*' || c == '?')
            buf_add_text(&regex, c == '*' ? ".*" : UTF8_CHARACTER_REGEX);
        else
            buf_add_char(&regex, (char)(lexer.is_quoted ? c : tolower((unsigned char)c)));
    }
    buf_add_text(&regex, ")$");

    bool ok = !lexer.is_quoted && lexer.next != *text &&
              regcomp(compiled, buf_get_text(&regex), REG_EXTENDED | REG_NOSUB) == 0;
    *text = lexer.next;
    buf_release(&regex);
    return ok;
}

static bool refuse_pattern(const char *kind, const char *text, struct error *err)
{
    error_set(err, STATUS_LOCAL, "invalid %s pattern \"%s\"", kind, text);
    return error_hint(err, "Write TABLE or SCHEMA.TABLE, and put a name with capitals or "
                           "punctuation in double quotes.");
}

bool table_pattern_compile(struct table_pattern *pattern, const char *text, struct error *err)
{
    const char *rest = text;

    *pattern = (struct table_pattern){.text = text};
    if (*identifier_find_delimiter(text, ".")) {
        pattern->has_schema = compile_part(&rest, &pattern->schema);
        if (!pattern->has_schema)
            return refuse_pattern("table", text, err);
        rest++;
    }
    pattern->has_name = compile_part(&rest, &pattern->name);
    return (pattern->has_name && !*rest) || refuse_pattern("table", text, err);
}

bool table_pattern_compile_schema(struct table_pattern *pattern, const char *text,
                                  struct error *err)
{
    const char *rest = text;

    *pattern = (struct table_pattern){.text = text};
    pattern->has_schema = compile_part(&rest, &pattern->schema);
    return (pattern->has_schema && !*rest) || refuse_pattern("schema", text, err);
}

void table_pattern_release(struct table_pattern *pattern)
{
    if (pattern->has_schema)
        regfree(&pattern->schema);
    if (pattern->has_name)
        regfree(&pattern->name);
    *pattern = (struct table_pattern){0};
}

bool table_pattern_matches(const struct table_pattern *pattern, const char *schema_name,
                           const char *name)
{
    return (!pattern->has_name || regexec(&pattern->name, name, 0, NULL, 0) == 0) &&
           (!pattern->has_schema || regexec(&pattern->schema, schema_name, 0, NULL, 0) == 0);
}

/* The one name that a pattern without operators matches. */
struct literal_name {
    char *schema_name; /* empty if the pattern has none */
    char *name;
};

/* Returns false if `pattern` has operators. The caller frees both strings in either case. */
static bool parse_literal_name(const struct table_pattern *pattern, struct literal_name *literal)
{
    const char *rest = pattern->text;

    *literal = (struct literal_name){0};
    if (*identifier_find_delimiter(rest, REGEX_OPERATORS))
        return false;
    literal->schema_name = pattern->has_schema ? identifier_parse(&rest, ".", IDENTIFIER_FOLD_CASE)
                                               : mem_copy_text("");
    rest += *rest == '.';
    literal->name = identifier_parse(&rest, ".", IDENTIFIER_FOLD_CASE);
    return literal->schema_name && literal->name;
}

bool table_pattern_includes(const struct table_pattern *pattern, const struct table_pattern *other)
{
    struct literal_name literal;

    if (strcmp(pattern->text, other->text) == 0 || strcmp(pattern->text, "*") == 0)
        return true;

    /* A missing schema means every schema. It is tested as "", which only `*` matches. */
    bool includes = parse_literal_name(other, &literal) &&
                    table_pattern_matches(pattern, literal.schema_name, literal.name);

    free(literal.name);
    free(literal.schema_name);
    return includes;
}

/* Returns true if `other` is a literal name that `pattern` does not match. */
static bool excludes_literal(const struct table_pattern *pattern, const struct table_pattern *other)
{
    struct table_pattern comparable = *pattern;
    struct literal_name literal;

    comparable.has_schema &= other->has_schema;

    bool excludes = parse_literal_name(other, &literal) &&
                    !table_pattern_matches(&comparable, literal.schema_name, literal.name);

    free(literal.name);
    free(literal.schema_name);
    return excludes;
}

bool table_pattern_is_disjoint(const struct table_pattern *a, const struct table_pattern *b)
{
    return excludes_literal(a, b) || excludes_literal(b, a);
}
