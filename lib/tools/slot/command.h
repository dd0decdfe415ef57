/* The commands of pgcdc-slot. Each prints its report on stdout, and logs to stderr. */
#ifndef PGCDC_TOOLS_SLOT_COMMAND_H
#define PGCDC_TOOLS_SLOT_COMMAND_H

#include "tools/slot/printer.h"

/* The command line. An option that was not given is NULL, or -1 if it is a size or duration. */
struct slot_request {
    const char *name; /* of the slot */
    const char *publication;
    const char *role;
    struct selection selection;
    bool all_tables;
    bool allow_no_identity;
    bool set_identity_full;
    bool allow_omitted_operations;
    bool failover;
    bool if_not_exists;
    bool if_exists;
    bool print_sql;
    bool force;
    bool is_confirmed; /* --yes */
    const struct slot_printer *printer;
    lsn_t target_lsn;
    int64_t idle_ms;
    int64_t retained_bytes;
    int64_t older_than_ms;
};

/* Returns the flags with which the requested slot is created. */
static inline enum slot_flags slot_request_get_flags(const struct slot_request *request)
{
    return request->failover ? SLOT_FAILOVER : SLOT_PLAIN;
}

/* Runs one command on an ordinary connection. pgcdc-slot(1) describes each of them. */
typedef bool slot_command_fn(struct db *db, struct slot_request *request, struct error *err);

slot_command_fn slot_command_check;
slot_command_fn slot_command_create;
slot_command_fn slot_command_list;
slot_command_fn slot_command_show;
slot_command_fn slot_command_add;
slot_command_fn slot_command_remove;
slot_command_fn slot_command_sync;
slot_command_fn slot_command_advance;
slot_command_fn slot_command_drop;
slot_command_fn slot_command_prune;
slot_command_fn slot_command_prune_outbox;

#endif
