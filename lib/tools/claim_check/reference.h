/* A reference to a stored value, and the conversion between a JSON value and its object. */
#ifndef PGCDC_TOOLS_CLAIM_CHECK_REFERENCE_H
#define PGCDC_TOOLS_CLAIM_CHECK_REFERENCE_H

#include "base/error.h"
#include "types/value.h"

enum { SHA256_HEX_LENGTH = 64 };

/* How an object's bytes become the value. */
enum object_encoding {
    ENCODING_TEXT,   /* they are the text of a string */
    ENCODING_BASE64, /* their base64 is */
    ENCODING_JSON,   /* they are the value's JSON */
};

struct claim_reference {
    char *url; /* owned */
    uint64_t size;
    char sha256[SHA256_HEX_LENGTH + 1];
    enum object_encoding encoding;
    bool has_replaced_null; /* its outbox header was present and null */
};

/* Appends `reference` as a JSON object. */
void claim_reference_write(const struct claim_reference *reference, struct buf *out);
/* Fills `reference` from a JSON object, or a string with one. The caller frees `url` in any case.
 */
bool claim_reference_parse(struct claim_reference *reference, struct value value,
                           struct error *err);
/* Sets the size and the hash of `reference` to those of `bytes`. */
void claim_reference_set_digest(struct claim_reference *reference, struct span bytes);

/*
 * Replaces `bytes` with the object for `value`. Returns `preferred`, or ENCODING_JSON if only that
 * restores the very bytes of `value`.
 */
enum object_encoding claim_object_from_value(struct value value, enum object_encoding preferred,
                                             struct buf *bytes);
/* Appends the JSON value for the object `bytes`. Fails if they are invalid in `encoding`. */
bool claim_object_to_value(struct span bytes, enum object_encoding encoding, struct buf *out,
                           struct error *err);

#endif
