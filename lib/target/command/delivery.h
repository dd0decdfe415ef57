/* Delivers a batch to the command: with retries, one line at a time, and with dead letters. */
#ifndef PGCDC_TARGET_COMMAND_DELIVERY_H
#define PGCDC_TARGET_COMMAND_DELIVERY_H

#include "apply/dead_letter_file.h"
#include "apply/state_store.h"
#include "base/spool.h"
#include "target/command/command.h"

/* All members are borrowed. */
struct command_delivery {
    const struct command_options *options;
    struct spool *lines;                   /* the batch, which is not empty */
    struct state_store *state_store;       /* its lock is confirmed before each run */
    struct dead_letter_file *dead_letters; /* NULL without --dead-letter */
};

/* Returns true once the command has accepted each line, or the line is a dead letter. */
bool command_delivery_run(const struct command_delivery *delivery, struct error *err);

#endif
