/*
 * Converts pgoutput messages to UTF-8 on the client. No I/O. Private to lib/pg.
 *
 * Some single-byte encodings have bytes without a Unicode equivalent. Any role can put one in the
 * prefix of a logical message, and the server's own conversion would then fail at that LSN on every
 * attempt. So such a database is decoded in its own encoding, with values in text format.
 */
#ifndef PGCDC_PG_TRANSCODER_H
#define PGCDC_PG_TRANSCODER_H

#include "base/buf.h"
#include "base/error.h"

struct transcoder;

/*
 * Returns a transcoder for `server_encoding`; or NULL if the conversion is left to the server,
 * because the encoding is multibyte, has no unmapped byte, or is not installed for iconv.
 */
struct transcoder *transcoder_new(const char *server_encoding);
/* Frees `transcoder`, which may be NULL. */
void transcoder_free(struct transcoder *transcoder);

/* Adds `text` as UTF-8, with \xNN for each unmapped byte. Returns the first such byte, or 0. */
unsigned char transcoder_add_utf8(const struct transcoder *transcoder, struct span text,
                                  struct buf *out);
/* Adds the UTF-8 `text` in the server's encoding, with ? for a byte of any other character. */
void transcoder_add_server_text(const struct transcoder *transcoder, const char *text,
                                struct buf *out);

/*
 * Writes the pgoutput message `bytes` to the empty buffer `out` with its strings and values in
 * UTF-8, or leaves `out` empty if nothing changes. An unmapped byte becomes \xNN in a message
 * prefix or an origin name, and elsewhere is STATUS_PERMANENT with SQLSTATE 22P05.
 */
bool transcoder_convert_message(struct transcoder *transcoder, struct span bytes, struct buf *out,
                                struct error *err);

#endif
