/* Joins the small files of a table. */
#ifndef PGCDC_TARGET_DELTA_COMPACTION_H
#define PGCDC_TARGET_DELTA_COMPACTION_H

#include "target/delta/data_writer.h"

/* Replaces each large enough group of small files of similar size in `version` with one file. */
bool delta_compact_files(struct data_directory *directory, struct table_version *version,
                         struct error *err);

#endif
