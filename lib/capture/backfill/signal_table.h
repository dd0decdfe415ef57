/* Converts the execute-snapshot and stop-snapshot rows of Debezium's signal table to requests. */
#ifndef PGCDC_CAPTURE_BACKFILL_SIGNAL_TABLE_H
#define PGCDC_CAPTURE_BACKFILL_SIGNAL_TABLE_H

#include "capture/backfill/request.h"
#include "capture/backfill/signal_json.h"
#include "pg/catalog.h"
#include "pg/pgoutput.h"

/* Sets *oid to that of the table `name`. Fails with STATUS_LOCAL unless it is published. */
bool signal_table_resolve(const struct catalog *catalog, const char *name, uint32_t *oid,
                          struct error *err);
/* Returns true if `row` of the signal table starts or stops a snapshot. */
bool signal_table_is_snapshot_signal(const struct pgoutput_tuple *row);
/*
 * Parses a snapshot signal into the zeroed `data` and `request`, which gets no tables yet. Logs a
 * warning and returns false if the signal is invalid. Release both in either case.
 */
bool signal_table_parse_row(const struct pgoutput_tuple *row, lsn_t commit_lsn,
                            struct signal_data *data, struct backfill_request *request);
/* Adds to `request` those of `tables` that the collections of `data` match. */
void signal_table_match_collections(const struct signal_data *data,
                                    struct table_identity_list tables,
                                    struct backfill_request *request);

#endif
