/*
 * The codecs, arrays included. The first byte picks the type and the second the style; the rest is
 * tried as the server's binary form, as its text, and as a value in a line.
 */
#include "format/scanner.h"
#include "fuzz.h"
#include "types/codec.h"
#include "types/text.h"

static const struct codec *pick_codec(unsigned char choice)
{
    static const struct codec *codecs[256];
    static size_t count;

    if (!count) {
        codecs[count++] = codec_get_by_oid(0);
        codecs[count++] = codec_get_for_enum(false);
        codecs[count++] = codec_get_for_enum(true);
        for (uint32_t oid = 1; oid < 10000 && count < COUNT_OF(codecs); oid++) {
            const struct codec *c = codec_get_by_oid(oid);

            /* The other types are all alike, but for the semicolons of box[]. */
            if (codec_reads_binary(c) || oid == 1020)
                codecs[count++] = c;
        }
    }
    return codecs[choice % count];
}

/* `list` is one value in brackets. What goes to a server in binary must also come back from it. */
static bool read_back(const struct codec *c, struct span list, const struct value_style *style)
{
    struct fields values = {0};
    struct error err = {0};
    struct buf sent = {0};
    struct buf back = {0};
    bool valid = fields_scan(&values, list, &err) && values.count == 1;

    if (valid && value_is_set(values.items[0].value)) {
        codec_json_to_text(c, values.items[0].value, style->json == JSON_NESTED, &sent);
        sent.len = 0;
        if (codec_writes_binary(c) && codec_json_to_binary(c, values.items[0].value, false, &sent))
            REQUIRE(codec_binary_to_json(c, (struct span){buf_get_text(&sent), sent.len}, style,
                                         &back));
    }
    error_clear(&err);
    fields_release(&values);
    buf_release(&sent);
    buf_release(&back);
    return valid;
}

/* The writer must give JSON for anything, save that it trusts the server's encoding and json. */
static void check_written(const struct codec *c, struct buf *list, const struct value_style *style)
{
    buf_add_char(list, ']');
    REQUIRE(!memchr(list->data, '\n', list->len));
    REQUIRE(read_back(c, buf_get_span(list), style) || !text_is_utf8(buf_get_span(list)) ||
            style->json == JSON_NESTED);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    if (size < 2)
        return 0;

    const struct codec *c = pick_codec((unsigned char)data[0]);
    struct value_style style = {data[1] & 3, data[1] & 4 ? JSON_NESTED : 0, (data[1] & 8) != 0};
    struct span bytes = {data + 2, size - 2};
    struct buf list = {0};

    buf_add_char(&list, '[');
    if (codec_reads_binary(c) && codec_binary_to_json(c, bytes, &style, &list))
        check_written(c, &list, &style);
    list.len = 1;
    codec_text_to_json(c, bytes, &style, &list);
    check_written(c, &list, &style);
    list.len = 1;
    buf_add_span(&list, bytes);
    buf_add_char(&list, ']');
    read_back(c, buf_get_span(&list), &style);
    buf_release(&list);
    return 0;
}
