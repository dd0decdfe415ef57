#include "storage/s3_listing.h"

#include <stdlib.h>
#include <time.h>

#include "base/server_url.h"
#include "storage/s3_client.h"

/* Returns the decoded key of a <Contents> element, in which a space is a plus sign. */
static char *decode_listed_key(struct span encoded)
{
    char *copy = mem_copy_span(encoded.data, encoded.len);

    for (char *plus = copy; (plus = strchr(plus, '+'));)
        *plus = ' ';

    char *key = url_decode(span_from_text(copy));
    free(copy);
    return key;
}

static bool report_entry(const struct s3_listing *listing, struct span contents, struct error *err)
{
    struct span encoded_key = s3_find_element(contents, "Key");
    struct span size = s3_find_element(contents, "Size");
    struct span modified = s3_find_element(contents, "LastModified");
    struct tm time = {0};

    if (!encoded_key.len || !size.len || !modified.len ||
        !strptime(modified.data, "%Y-%m-%dT%H:%M:%S", &time))
        return error_set(err, STATUS_PERMANENT, "invalid entry in an S3 listing: %.*s",
                         SPAN_ARGS(contents));

    char *key = decode_listed_key(encoded_key);
    size_t prefix_length = strlen(listing->prefix);
    bool ok = true;

    /* Some tools create an empty object for the directory itself. */
    if (strlen(key) > prefix_length) {
        struct object_entry entry = {key + prefix_length, strtoull(size.data, NULL, 10),
                                     timegm(&time) * 1000};

        ok = listing->on_entry(listing->context, &entry, err);
    }
    free(key);
    return ok;
}

bool s3_listing_parse_page(const struct s3_listing *listing, const char *page, struct span *token,
                           struct error *err)
{
    struct span rest = span_from_text(page);
    const char *end = page + rest.len;

    *token = s3_find_element(rest, "NextContinuationToken");
    if (!s3_find_element(rest, "IsTruncated").data)
        return error_set(err, STATUS_PERMANENT, "the response for %s is not an S3 listing",
                         listing->location);
    for (struct span contents; (contents = s3_find_element(rest, "Contents")).data;) {
        if (!report_entry(listing, contents, err))
            return false;
        rest.data = contents.data + contents.len;
        rest.len = (size_t)(end - rest.data);
    }
    return true;
}
