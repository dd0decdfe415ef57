#include "base/identifier.h"

#include <ctype.h>

#include "base/buf.h"

char identifier_next_char(struct identifier_lexer *lexer, const char *delimiters)
{
    for (; *lexer->next == '"'; lexer->next++) {
        if (lexer->is_quoted && lexer->next[1] == '"') {
            lexer->next += 2;
            return '"';
        }
        lexer->is_quoted = !lexer->is_quoted;
    }
    if (!*lexer->next || (!lexer->is_quoted && strchr(delimiters, *lexer->next)))
        return '\0';
    return *lexer->next++;
}

const char *identifier_find_delimiter(const char *text, const char *delimiters)
{
    struct identifier_lexer lexer = {.next = text};

    while (identifier_next_char(&lexer, delimiters))
        continue;
    return lexer.next;
}

char *identifier_parse(const char **text, const char *delimiters, enum identifier_case mode)
{
    struct identifier_lexer lexer = {.next = *text + strspn(*text, " ")};
    struct buf name = {0};
    size_t trimmed_length = 0;

    for (char c; (c = identifier_next_char(&lexer, delimiters));) {
        if (!lexer.is_quoted && mode == IDENTIFIER_FOLD_CASE)
            c = (char)tolower((unsigned char)c);
        buf_add_char(&name, c);
        if (lexer.is_quoted || c != ' ')
            trimmed_length = name.len;
    }
    *text = lexer.next + strspn(lexer.next, " ");
    name.len = trimmed_length;
    if (name.len && !lexer.is_quoted)
        return buf_detach(&name);
    buf_release(&name);
    return NULL;
}

static void add_display_name(struct buf *out, const char *name)
{
    bool is_plain = !name[strspn(name, "abcdefghijklmnopqrstuvwxyz_0123456789")] && *name > '9';

    if (is_plain)
        buf_add_text(out, name);
    else
        buf_add_identifier(out, name);
}

char *identifier_format_qualified(const char *schema_name, const char *table_name)
{
    struct buf out = {0};

    add_display_name(&out, schema_name);
    buf_add_char(&out, '.');
    add_display_name(&out, table_name);
    return buf_detach(&out);
}
