/* Converts between UTF-8 and the single-byte server encodings that have unmapped bytes. */
#include "pg/transcoder.h"

#include <iconv.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "pg/pgoutput.h"

enum { FIRST_NON_ASCII = 0x80, BYTE_COUNT = 0x100, DATUM_LENGTH_SIZE = 4 };

static const char HEX_DIGITS[] = "0123456789abcdef";

static const struct {
    const char *server_name;
    const char *iconv_name;
} ENCODINGS[] = {
    {"WIN874", "CP874"},          {"WIN1250", "CP1250"},        {"WIN1251", "CP1251"},
    {"WIN1252", "CP1252"},        {"WIN1253", "CP1253"},        {"WIN1254", "CP1254"},
    {"WIN1255", "CP1255"},        {"WIN1257", "CP1257"},        {"WIN1258", "CP1258"},
    {"LATIN3", "ISO-8859-3"},     {"ISO_8859_6", "ISO-8859-6"}, {"ISO_8859_7", "ISO-8859-7"},
    {"ISO_8859_8", "ISO-8859-8"},
};

struct transcoder {
    const char *encoding;
    char utf8[BYTE_COUNT][5]; /* for each non-ASCII byte, its character; empty if it is unmapped */
    struct pgoutput_message message;
};

/* The state of converting one message, whose strings are visited in the order of their offsets. */
struct transcoder_pass {
    const struct transcoder *transcoder;
    const char *next_input; /* the first byte that is not in `out` yet */
    struct buf *out;
    unsigned char unmapped_byte; /* the first one, or 0 */
};

/* Converts each byte separately, since iconv would combine accents that the server keeps apart. */
static void fill_character_table(struct transcoder *transcoder, iconv_t converter)
{
    for (int byte = FIRST_NON_ASCII; byte < BYTE_COUNT; byte++) {
        char input = (char)byte;
        char *from = &input;
        char *to = transcoder->utf8[byte];
        size_t from_size = 1;
        size_t to_size = sizeof transcoder->utf8[byte] - 1;

        iconv(converter, &from, &from_size, &to, &to_size);
        iconv(converter, NULL, NULL, &to, &to_size);
    }
}

struct transcoder *transcoder_new(const char *server_encoding)
{
    for (size_t i = 0; server_encoding && i < COUNT_OF(ENCODINGS); i++) {
        if (strcmp(ENCODINGS[i].server_name, server_encoding) != 0)
            continue;

        iconv_t converter = iconv_open("UTF-8", ENCODINGS[i].iconv_name);

        if ((intptr_t)converter == -1)
            return NULL;

        struct transcoder *transcoder = mem_alloc_zeroed(1, sizeof *transcoder);

        transcoder->encoding = ENCODINGS[i].server_name;
        fill_character_table(transcoder, converter);
        iconv_close(converter);
        return transcoder;
    }
    return NULL;
}

void transcoder_free(struct transcoder *transcoder)
{
    if (transcoder)
        pgoutput_release(&transcoder->message);
    free(transcoder);
}

unsigned char transcoder_add_utf8(const struct transcoder *transcoder, struct span text,
                                  struct buf *out)
{
    unsigned char unmapped_byte = 0;

    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.data[i];

        if (byte < FIRST_NON_ASCII) {
            buf_add_char(out, (char)byte);
        } else if (transcoder->utf8[byte][0]) {
            buf_add_text(out, transcoder->utf8[byte]);
        } else {
            buf_add(out, (char[]){'\\', 'x', HEX_DIGITS[byte >> 4], HEX_DIGITS[byte & 15]}, 4);
            unmapped_byte = unmapped_byte ? unmapped_byte : byte;
        }
    }
    return unmapped_byte;
}

/* Returns the byte for the non-ASCII character at the start of `text`, or 0 if there is none. */
static int find_server_byte(const struct transcoder *transcoder, const char *text)
{
    for (int byte = FIRST_NON_ASCII; byte < BYTE_COUNT; byte++) {
        const char *character = transcoder->utf8[byte];

        if (*character && strncmp(text, character, strlen(character)) == 0)
            return byte;
    }
    return 0;
}

void transcoder_add_server_text(const struct transcoder *transcoder, const char *text,
                                struct buf *out)
{
    while (*text) {
        bool is_ascii = (unsigned char)*text < FIRST_NON_ASCII;
        int byte = is_ascii ? *text : find_server_byte(transcoder, text);

        buf_add_char(out, (char)(byte ? byte : '?'));
        text += byte && !is_ascii ? strlen(transcoder->utf8[byte]) : 1;
    }
}

static bool is_ascii_text(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((unsigned char)text.data[i] >= FIRST_NON_ASCII)
            return false;
    return true;
}

/*
 * Copies the input up to `text`, and converts `text`, which is a part of the input unless it is
 * ASCII. With `has_length`, also updates the length that precedes it.
 */
static void convert_text(struct transcoder_pass *pass, struct span text, bool has_length)
{
    if (is_ascii_text(text))
        return;
    buf_add(pass->out, pass->next_input, (size_t)(text.data - pass->next_input));

    size_t offset = pass->out->len;
    unsigned char unmapped_byte = transcoder_add_utf8(pass->transcoder, text, pass->out);

    if (has_length)
        store_be32(pass->out->data + offset - DATUM_LENGTH_SIZE,
                   (uint32_t)(pass->out->len - offset));
    if (!pass->unmapped_byte)
        pass->unmapped_byte = unmapped_byte;
    pass->next_input = text.data + text.len;
}

static void convert_string(struct transcoder_pass *pass, const char *string)
{
    convert_text(pass, span_from_text(string), false);
}

static void convert_tuple(struct transcoder_pass *pass, const struct pgoutput_tuple *tuple)
{
    for (size_t i = 0; tuple->kind != TUPLE_ABSENT && i < tuple->count; i++)
        if (tuple->items[i].kind == DATUM_TEXT)
            convert_text(pass, (struct span){tuple->items[i].data, tuple->items[i].len}, true);
}

/* Converts the members that the server would convert. A logical message's content is not one. */
static void convert_members(struct transcoder_pass *pass, const struct pgoutput_message *message)
{
    switch (message->kind) {
    case PGOUTPUT_INSERT:
    case PGOUTPUT_UPDATE:
    case PGOUTPUT_DELETE:
        convert_tuple(pass, &message->old_row);
        convert_tuple(pass, &message->new_row);
        break;
    case PGOUTPUT_RELATION:
    case PGOUTPUT_TYPE:
        convert_string(pass, message->nspname);
        convert_string(pass, message->name);
        for (size_t i = 0; message->kind == PGOUTPUT_RELATION && i < message->column_count; i++)
            convert_string(pass, message->columns[i].name);
        break;
    case PGOUTPUT_MESSAGE:
    case PGOUTPUT_ORIGIN:
        convert_string(pass, message->name);
        pass->unmapped_byte = 0;
        break;
    case PGOUTPUT_BEGIN:
    case PGOUTPUT_COMMIT:
    case PGOUTPUT_TRUNCATE:
        break;
    }
}

bool transcoder_convert_message(struct transcoder *transcoder, struct span bytes, struct buf *out,
                                struct error *err)
{
    struct transcoder_pass pass = {.transcoder = transcoder, .next_input = bytes.data, .out = out};

    if (!pgoutput_decode(&transcoder->message, bytes, err))
        return false;
    convert_members(&pass, &transcoder->message);
    if (out->len > 0)
        buf_add(out, pass.next_input, (size_t)(bytes.data + bytes.len - pass.next_input));
    if (!pass.unmapped_byte)
        return true;
    error_set(err, STATUS_PERMANENT,
              "character with byte sequence 0x%02x in encoding \"%s\" has no equivalent in "
              "encoding \"UTF8\"",
              pass.unmapped_byte, transcoder->encoding);
    snprintf(err->sqlstate, sizeof err->sqlstate, "22P05");
    return false;
}
