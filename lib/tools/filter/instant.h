/* Parses dates and timestamps, as they stand in a line or in a condition. */
#ifndef PGCDC_TOOLS_FILTER_INSTANT_H
#define PGCDC_TOOLS_FILTER_INSTANT_H

#include "base/buf.h"

/* A point in time, in UTC if its text has a time zone. */
struct instant {
    int64_t days;       /* since 2000-01-01; INT64_MIN and INT64_MAX for the infinities */
    int64_t micros;     /* of that day */
    int64_t local_days; /* the date that the text spells */
    bool has_zone;
};

/*
 * Parses YYYY-MM-DD, then optionally HH:MM[:SS[.FFFFFF]], a zone as Z or +HH[:MM], and BC; or
 * [-]infinity. Returns false for any other text.
 */
bool instant_parse(struct span text, struct instant *instant);

#endif
