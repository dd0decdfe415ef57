/* The JSON form of a log record. Private to log.c. */
#ifndef PGCDC_BASE_LOG_JSON_H
#define PGCDC_BASE_LOG_JSON_H

#include "base/buf.h"
#include "base/log.h"

/* Adds `record` as one line of JSON, with `timestamp` as its time. */
void log_json_add_record(struct buf *out, const struct log_record *record, const char *timestamp);

#endif
