/* The one parser of SQL identifiers in option values, and their display form. */
#ifndef PGCDC_BASE_IDENTIFIER_H
#define PGCDC_BASE_IDENTIFIER_H

#include <stdbool.h>

/* Reads the characters of an identifier or pattern. Set `next`, and zero the rest. */
struct identifier_lexer {
    const char *next;
    bool is_quoted; /* the last character was inside double quotes; at the end: they are unclosed */
};

/*
 * Returns the next character without its quoting. Returns NUL at the end of the text, or at an
 * unquoted character of `delimiters`, on which lexer->next then stays.
 */
char identifier_next_char(struct identifier_lexer *lexer, const char *delimiters);

/* Returns the first character of `delimiters` outside double quotes in `text`, or its end. */
const char *identifier_find_delimiter(const char *text, const char *delimiters);

enum identifier_case { IDENTIFIER_FOLD_CASE, IDENTIFIER_KEEP_CASE };

/*
 * Parses the identifier at *text up to an unquoted character of `delimiters`, without surrounding
 * spaces, and advances *text. `mode` applies to unquoted letters. Returns a string that the caller
 * frees, or NULL if the identifier is empty or a quote is unclosed.
 */
char *identifier_parse(const char **text, const char *delimiters, enum identifier_case mode);

/* Returns schema.table, quoted where SQL requires it, for messages and -t. The caller frees it. */
char *identifier_format_qualified(const char *schema_name, const char *table_name);

#endif
