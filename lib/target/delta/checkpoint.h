/* Writes the checkpoints of a Delta log, with which readers skip the earlier commits. */
#ifndef PGCDC_TARGET_DELTA_CHECKPOINT_H
#define PGCDC_TARGET_DELTA_CHECKPOINT_H

#include "target/delta/log.h"

/* Writes a checkpoint of the last version, unless it has one, and then the summary. */
bool delta_write_checkpoint(struct delta_log *log, struct error *err);

#endif
