/* Runs the command of pgcdc-ack once. */
#ifndef PGCDC_TARGET_COMMAND_PROCESS_H
#define PGCDC_TARGET_COMMAND_PROCESS_H

#include "target/command/command.h"

/*
 * Runs the command with `input_fd` as its standard input, and sets its wait status. Fails if it
 * cannot be started; and after terminating it, if a stop signal or the periodic callback ends the
 * wait.
 */
bool process_run_command(const struct command_options *options, int input_fd, int *wait_status,
                         struct error *err);

#endif
