/* Decodes the page of a top-level column as datums. */
#ifndef PGCDC_PARQUET_PAGE_DECODER_H
#define PGCDC_PARQUET_PAGE_DECODER_H

#include "parquet/format.h"

struct level_decoder {
    struct span runs;
    uint64_t run_length; /* what remains of the current run */
    int level;
};

/* Starts zeroed, and keeps its memory from page to page. */
struct page_decoder {
    struct datum_type type;
    struct buf page;
    struct level_decoder repetition_levels;
    struct level_decoder definition_levels;
    struct span values;
    size_t bit_index; /* of the next boolean */
};

/* Decompresses the column chunk `chunk`, of `type`. Returns false if it is invalid. */
bool page_decoder_load(struct page_decoder *decoder, struct datum_type type, struct span chunk);
/* Adds the datum of the next row to `row`. Returns false if the page is invalid. */
bool page_decoder_read_datum(struct page_decoder *decoder, struct buf *row);
void page_decoder_release(struct page_decoder *decoder);

#endif
