/*
 * pgcdc-cutover: moves an application's writes from a pipeline's source to its target.
 *
 * The two write blocks (write_block.h) are the only stored state, and name the cutover that set
 * them. A run derives from them where an interrupted one has stopped:
 *
 *   source    target    the run
 *   writable  any       starts from the beginning
 *   switched  pending   unblocks the target, and cleans up
 *   switched  other     only cleans up
 */
#ifndef PGCDC_TOOLS_CUTOVER_CUTOVER_H
#define PGCDC_TOOLS_CUTOVER_CUTOVER_H

#include "tools/cutover/options.h"

/* Checks the databases and prints the plan, and with --yes performs or finishes the cutover. */
bool cutover_run(struct cutover_options *options, struct error *err);
/* Implements --unblock: removes the write block of options->source. */
bool cutover_unblock(const struct cutover_options *options, struct error *err);

#endif
