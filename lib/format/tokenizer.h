/* The scanner's lower half: the JSON grammar, without the meaning of any member. */
#ifndef PGCDC_FORMAT_TOKENIZER_H
#define PGCDC_FORMAT_TOKENIZER_H

#include "format/scanner.h"

/* Tests a member's name. `word` is a literal, so the usual case compiles to a constant comparison.
 */
#define NAME_EQUALS(name, word)                     \
    ((name).escaped                                 \
         ? value_spells(name, span_from_text(word)) \
         : (name).len == sizeof(word) + 1 && memcmp((name).data + 1, word, sizeof(word) - 1) == 0)

/* Returns `text` without leading and trailing white space. */
struct span tokenizer_trim(struct span text);
/* Splits `line` into change->members and the nested objects, and sets change->has_unicode_escape.
 */
bool tokenizer_scan_line(struct change *change, struct span line, struct error *err);

#endif
