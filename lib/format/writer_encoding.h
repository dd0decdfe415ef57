/*
 * Converts text from a SQL_ASCII database, which stores any bytes without an encoding. The server
 * would end the stream at the first invalid byte without naming the row, so the writer validates.
 */
#ifndef PGCDC_FORMAT_WRITER_ENCODING_H
#define PGCDC_FORMAT_WRITER_ENCODING_H

#include <iconv.h>

#include "base/buf.h"
#include "base/error.h"

struct text_encoding {
    char *declared;    /* the value of --encoding; or NULL */
    iconv_t converter; /* NULL if the bytes should be UTF-8 already */
    bool is_raw;       /* the server passes its bytes unchecked */
    bool is_lenient;   /* invalid text is written with \xNN instead of failing */
};

/* Opens the converter. `declared` is PostgreSQL's or iconv's name for an encoding, or NULL. */
bool encoding_init(struct text_encoding *encoding, const char *declared, struct error *err);
void encoding_release(struct text_encoding *encoding);
/* Sets `is_raw` for SQL_ASCII. Fails for any other `server_encoding` if one was declared. */
bool encoding_set_server(struct text_encoding *encoding, const char *server_encoding,
                         struct error *err);

/* Converts *text to UTF-8, in `scratch` if it must change. Returns false if it is invalid. */
bool encoding_convert(const struct text_encoding *encoding, struct span *text, struct buf *scratch);
/* Sets `err` after encoding_convert() has failed. Returns false. */
bool encoding_set_error(const struct text_encoding *encoding, struct error *err);

#endif
