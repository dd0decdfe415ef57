/* Parses what pg_restore prints. The results point into the input, and are empty if it lacks them.
 */
#ifndef PGCDC_TOOLS_SCHEMA_RESTORE_OUTPUT_H
#define PGCDC_TOOLS_SCHEMA_RESTORE_OUTPUT_H

#include "base/buf.h"

/* Returns "ID;" of the line of --list that starts with "ID; CLASS_OID OID ". */
struct span restore_list_find_entry(const char *list, uint32_t class_oid, uint32_t oid);
/* Returns the statements between the first entry's comment and the closing comment. */
struct span restore_script_get_body(const char *script);

#endif
