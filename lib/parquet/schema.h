/* Describes fields in the footer of a Parquet file. */
#ifndef PGCDC_PARQUET_SCHEMA_H
#define PGCDC_PARQUET_SCHEMA_H

#include "parquet/format.h"
#include "parquet/thrift.h"

/* Returns the number of the physical type that stores `kind`. */
int32_t parquet_get_physical_type(enum datum_kind kind);
/* Adds the field FILE_SCHEMA for the children of `root`. */
void parquet_add_schema(struct thrift_writer *thrift, const struct parquet_field *root);

#endif
