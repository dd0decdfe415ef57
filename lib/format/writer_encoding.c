/* Validates or converts text with iconv. */
#include "format/writer_encoding.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "types/text.h"
#include "types/text_put.h"

/* Returns iconv's name for a PostgreSQL name such as WIN1252 or EUC_JP. The caller frees it. */
static char *format_iconv_name(const char *name)
{
    if (strncasecmp(name, "WIN", 3) == 0 && isdigit((unsigned char)name[3]))
        return mem_format("CP%s", name + 3);
    /* The server's SJIS is Microsoft's. The standard one has a yen sign for the backslash. */
    if (strcasecmp(name, "SJIS") == 0)
        return mem_copy_text("CP932");

    char *copy = mem_copy_text(name);
    for (char *p = copy; (p = strchr(p, '_'));)
        *p = '-';
    return copy;
}

bool encoding_init(struct text_encoding *encoding, const char *declared, struct error *err)
{
    *encoding = (struct text_encoding){0};
    if (!declared || strcasecmp(declared, "UTF8") == 0 || strcasecmp(declared, "UTF-8") == 0)
        return true;

    char *name = format_iconv_name(declared);
    /* iconv reads an empty name as the locale's, and a slash as a request to drop characters. */
    iconv_t converter = *name && !strchr(name, '/') ? iconv_open("UTF-8", name) : NULL;
    free(name);
    if (!converter || (intptr_t)converter == -1) {
        error_fill(err, STATUS_LOCAL, "unknown encoding \"%s\"", declared);
        return error_hint(err, "Give a name such as LATIN1 or WIN1252; \"iconv -l\" lists more.");
    }
    encoding->converter = converter;
    encoding->declared = mem_copy_text(declared);
    return true;
}

void encoding_release(struct text_encoding *encoding)
{
    if (encoding->converter)
        iconv_close(encoding->converter);
    free(encoding->declared);
    *encoding = (struct text_encoding){0};
}

bool encoding_set_server(struct text_encoding *encoding, const char *server_encoding,
                         struct error *err)
{
    encoding->is_raw = server_encoding && strcmp(server_encoding, "SQL_ASCII") == 0;
    if (encoding->is_raw || !encoding->declared)
        return true;
    error_fill(err, STATUS_LOCAL, "cannot use --encoding: the database is in %s, not SQL_ASCII",
               server_encoding ? server_encoding : "another encoding");
    return error_hint(err, "Leave the option out: the server converts its text to UTF-8 itself.");
}

static bool convert_with_iconv(iconv_t converter, struct span text, struct buf *out)
{
    /* No character takes more than four bytes, and no byte stands for more than one. */
    size_t capacity = 4 * text.len;
    char *from = (char *)text.data;
    char *to = buf_reserve(out, capacity);

    iconv(converter, NULL, NULL, NULL, NULL);
    /* The second call flushes a letter that iconv buffered in case an accent followed. */
    return iconv(converter, &from, &text.len, &to, &capacity) == 0 &&
           iconv(converter, NULL, NULL, &to, &capacity) == 0 && buf_set_end(out, to);
}

static void append_hex_escaped(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.len; i++) {
        if ((unsigned char)text.data[i] < 0x80)
            buf_add_char(out, text.data[i]);
        else
            buf_printf(out, "\\x%02x", (unsigned char)text.data[i]);
    }
}

bool encoding_convert(const struct text_encoding *encoding, struct span *text, struct buf *scratch)
{
    if (!encoding->is_raw || text->len == 0 || (!encoding->converter && text_is_utf8(*text)))
        return true;
    scratch->len = 0;
    if (!encoding->converter || !convert_with_iconv(encoding->converter, *text, scratch)) {
        if (!encoding->is_lenient)
            return false;
        append_hex_escaped(scratch, *text);
    }
    *text = buf_get_span(scratch);
    return true;
}

bool encoding_set_error(const struct text_encoding *encoding, struct error *err)
{
    error_fill(err, STATUS_PERMANENT, "invalid byte sequence for encoding %s",
               encoding->declared ? encoding->declared : "UTF8");
    error_write(&err->detail, "The database is SQL_ASCII, so the server stores any bytes.");
    return error_hint(err, "Declare what it really holds, as in --encoding=LATIN1, which takes "
                           "every byte.");
}
