/*
 * Writes change lines, for the snapshot and the stream alike. Each call appends one whole line with
 * its newline to `out`, or nothing if it fails, and allocates only while its buffers still grow.
 */
#ifndef PGCDC_FORMAT_WRITER_H
#define PGCDC_FORMAT_WRITER_H

#include "format/pretty.h"

/* Zeroed means the defaults. */
struct writer_options {
    struct value_style style;
    const char *encoding; /* of the bytes in a SQL_ASCII database; NULL for UTF-8 */
    enum line_style line_style;
};

#define WRITER_OPTIONS(options)                                                               \
    OPT_CHOICE(0, "bigint", "auto|number|string", &(options)->style.bigint,                   \
               "how to write 8-byte integers (default: auto, a string beyond 2^53)"),         \
        OPT_CHOICE(0, "json", "string|embed", &(options)->style.json,                         \
                   "write json and jsonb values as strings, or nest them (default: string)"), \
        OPT_TEXT(0, "encoding", "NAME", &(options)->encoding,                                 \
                 "actual encoding of a SQL_ASCII database, such as LATIN1 (default: UTF8)")

/* Options and scratch space. One for each thread. */
struct writer;
/* The constant parts of one table's lines. Immutable, so threads may share it. */
struct writer_table;

/* Returns a writer with a copy of `options`; NULL, with STATUS_LOCAL, for an unknown encoding. */
struct writer *writer_new(const struct writer_options *options, struct error *err);
/* Accepts NULL. */
void writer_free(struct writer *writer);

/*
 * Adapts the writer to the server that rows come from; call it before writer_accepts_binary().
 * Fails if --encoding was given and `server_encoding` is not SQL_ASCII.
 */
bool writer_set_source(struct writer *writer, int server_version, const char *server_encoding,
                       struct error *err);
/* Returns true if the database is SQL_ASCII. Each connection that rows come from must then set
 * client_encoding to SQL_ASCII, and the writer validates or converts the bytes. */
bool writer_needs_raw_bytes(const struct writer *writer);
/* Appends text from such a connection as UTF-8. Invalid bytes are STATUS_PERMANENT. */
bool writer_decode_text(struct writer *writer, struct span text, struct buf *out,
                        struct error *err);
/* Returns true if cells of this type may be CELL_BINARY. */
bool writer_accepts_binary(const struct writer *writer, const struct codec *codec);

/* Precomputes the constant parts of the lines of `schema`, to which it holds a reference. */
struct writer_table *writer_table_new(const struct table_schema *schema);
/* Accepts NULL. */
void writer_table_free(struct writer_table *table);

/* Appends a row change. An invalid value is STATUS_PERMANENT, with its table, column and key. */
bool writer_write_row(struct writer *writer, const struct writer_table *table,
                      const struct change_source *source, const struct captured_row *row,
                      struct buf *out, struct error *err);
/* Appends the truncate of the table, or of its leaf source->partition. `writer` may be NULL for the
 * default options. */
void writer_write_truncate(const struct writer *writer, const struct writer_table *table,
                           const struct change_source *source, struct buf *out);
/* Appends a logical message. */
bool writer_write_message(struct writer *writer, const struct change_source *source,
                          const struct captured_message *message, struct buf *out,
                          struct error *err);
/* Appends the key of `row` as the JSON object that a line has; null if the row lacks a part of it.
 * Returns false if a value is invalid. */
bool writer_write_key(struct writer *writer, const struct writer_table *table,
                      const struct cell *row, struct buf *out);

/* Appends the beginning of an `m` line, up to the end of its `source`. The caller appends members,
 * each after a comma, and calls writer_end_message(). */
void writer_begin_message(const struct change_source *source, struct buf *out);
/* Appends the member `untrusted` if `is_untrusted`, and the end of the line. */
void writer_end_message(bool is_untrusted, struct buf *out);

#endif
