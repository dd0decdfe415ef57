/* Finds what would make a cutover lose data or fail, and prints its plan. It changes no database.
 */
#ifndef PGCDC_TOOLS_CUTOVER_CHECK_H
#define PGCDC_TOOLS_CUTOVER_CHECK_H

#include "tools/cutover/context.h"

/* Reads the published tables and both inventories into `cutover`. */
bool check_read_inventories(struct cutover *cutover, struct error *err);
/*
 * Checks privileges, settings, schemas, sequences and the data that no slot has. Prints each
 * problem on standard output, and fails with STATUS_PERMANENT if there is one.
 */
bool check_databases(const struct cutover *cutover, struct error *err);
/* Warns if owners or grants differ, which is no failure because the roles may differ on purpose. */
bool check_grants(const struct cutover *cutover, struct error *err);
/*
 * Compares the rows of the published tables as pgcdc-verify does, and prints only differences. A
 * later call compares only the tables that DDL has changed since, which the stream may not have
 * seen.
 */
bool check_rows(struct cutover *cutover, struct error *err);
/* Prints the steps of the cutover on standard output. */
void check_print_plan(const struct cutover *cutover);

#endif
