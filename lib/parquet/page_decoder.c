#include "parquet/page_decoder.h"

#include <zstd.h>

#include "parquet/thrift.h"

enum { NO_LEVEL = -1 };

static inline bool consume_prefixed_bytes(struct span *rest, struct span *bytes)
{
    return span_consume_bytes(rest, sizeof(uint32_t), bytes) &&
           span_consume_bytes(rest, load_le32(bytes->data), bytes);
}

bool page_decoder_load(struct page_decoder *decoder, struct datum_type type, struct span chunk)
{
    struct thrift_reader thrift = {.rest = chunk};

    /* The zstd frame has the size and a checksum, so nothing of the header is needed. */
    thrift_skip_value(&thrift, THRIFT_STRUCT);

    unsigned long long size = ZSTD_getFrameContentSize(thrift.rest.data, thrift.rest.len);
    if (thrift.has_failed || size > INT32_MAX ||
        ZSTD_decompress(buf_reserve(&decoder->page, size), size, thrift.rest.data,
                        thrift.rest.len) != size)
        return false;
    *decoder = (struct page_decoder){
        .type = type, .page = decoder->page, .values = {decoder->page.data, size}};
    return (!type.is_list ||
            consume_prefixed_bytes(&decoder->values, &decoder->repetition_levels.runs)) &&
           consume_prefixed_bytes(&decoder->values, &decoder->definition_levels.runs);
}

/* Returns the next level without consuming it, or NO_LEVEL. */
static inline int peek_level(struct level_decoder *decoder)
{
    struct span level;
    uint64_t header;

    if (decoder->run_length)
        return decoder->level;
    /* An odd header starts a bit-packed run, which pgcdc does not write. */
    if (!span_consume_varint(&decoder->runs, &header) || !header || header % 2 ||
        !span_consume_bytes(&decoder->runs, 1, &level))
        return NO_LEVEL;
    decoder->run_length = header / 2;
    return decoder->level = (unsigned char)*level.data;
}

static inline int read_level(struct level_decoder *decoder)
{
    int level = peek_level(decoder);

    decoder->run_length -= level != NO_LEVEL;
    return level;
}

static inline bool read_value(struct page_decoder *decoder, bool is_set, struct buf *row)
{
    size_t size = datum_kind_get_size(decoder->type.kind);
    struct span bytes;

    if (!is_set) {
        datum_add_null(row);
    } else if (decoder->type.kind == DATUM_BOOL) {
        size_t index = decoder->bit_index++;

        if (index / 8 >= decoder->values.len)
            return false;
        datum_add(
            row,
            (struct datum){
                (unsigned char)decoder->values.data[index / 8] >> index % 8 & 1 ? "\1" : "", 1});
    } else if (size ? span_consume_bytes(&decoder->values, size, &bytes)
                    : consume_prefixed_bytes(&decoder->values, &bytes)) {
        datum_add_bytes(row, bytes);
    } else {
        return false;
    }
    return true;
}

bool page_decoder_read_datum(struct page_decoder *decoder, struct buf *row)
{
    int level = read_level(&decoder->definition_levels);

    if (level == NO_LEVEL ||
        (decoder->type.is_list && read_level(&decoder->repetition_levels) != 0))
        return false;
    if (!decoder->type.is_list || !level)
        return read_value(decoder, level != 0, row);

    size_t start = datum_begin(row);
    while (level > LEVEL_EMPTY_LIST) {
        if (!read_value(decoder, level == LEVEL_ELEMENT, row) || row->len - start > INT32_MAX)
            return false;
        if (peek_level(&decoder->repetition_levels) != 1)
            break;
        read_level(&decoder->repetition_levels);
        level = read_level(&decoder->definition_levels);
    }
    datum_end(row, start);
    return level != NO_LEVEL;
}

void page_decoder_release(struct page_decoder *decoder)
{
    buf_release(&decoder->page);
}
