/* An SQLite file as a target of pgcdc-apply. */
#ifndef PGCDC_TARGET_SQLITE_SQLITE_H
#define PGCDC_TARGET_SQLITE_SQLITE_H

#include "apply/options.h"

struct sqlite_options {
    struct sink_options sink;
    const char *path;
    bool fire_triggers;
};

/* Applies the input to the file, until the input ends. */
bool sqlite_run(const struct sqlite_options *options, struct error *err);
/* Implements --show-positions. */
bool sqlite_show_positions(const struct sqlite_options *options, struct error *err);

#endif
