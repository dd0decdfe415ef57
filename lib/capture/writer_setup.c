#include "capture/writer_setup.h"

bool writer_attach_connection(struct writer *writer, struct db *db, struct error *err)
{
    return writer_set_source(writer, db_get_server_version(db),
                             db_get_parameter(db, "server_encoding"), err) &&
           (!writer_needs_raw_bytes(writer) || db_disable_text_validation(db, err));
}
