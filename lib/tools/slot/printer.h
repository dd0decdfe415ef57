/* The reports of pgcdc-slot, and their two output formats. Everything in a report is borrowed. */
#ifndef PGCDC_TOOLS_SLOT_PRINTER_H
#define PGCDC_TOOLS_SLOT_PRINTER_H

#include "tools/slot/scope.h"
#include "tools/slot_report.h"

/* One line of pgcdc-slot check. */
struct check_finding {
    const char *check_name;
    const char *level;   /* "ok", "warning" or "error" */
    const char *problem; /* NULL if the level is "ok" */
    const char *fix;     /* SQL or advice; may be NULL */
};

/* The publication of a slot, for pgcdc-slot show. */
struct publication_report {
    const char *name;
    bool is_managed; /* pgcdc created it */
    bool has_all_tables;
    const struct scope *tables;
};

struct advance_report {
    const struct slot *slot; /* as it was before the command */
    lsn_t target_lsn;
    int64_t discarded_bytes;
    const struct scope *tables;
    bool is_advanced; /* false without --yes */
};

/* A slot that pgcdc-slot prune has selected. */
struct pruned_slot {
    struct slot_report report;
    const char *action;
};

/* A partition that pgcdc-slot prune-outbox has selected. */
struct pruned_partition {
    const char *name; /* qualified, and quoted as in SQL */
    const char *upper_bound;
    int64_t size_bytes;
    const char *tree_oids; /* an SQL array: the partition and its descendants */
    const char *action;
};

/* An output format. Each function prints one command's report on standard output. */
struct slot_printer {
    void (*print_findings)(const struct check_finding *findings, size_t count);
    void (*print_slot_list)(const struct slot_report *reports, size_t count);
    /* `publication` is NULL if the slot has none in this database. */
    void (*print_slot)(const struct slot_report *report,
                       const struct publication_report *publication);
    void (*print_advance)(const struct advance_report *report);
    void (*print_pruned_slots)(const struct pruned_slot *slots, size_t count);
    void (*print_pruned_partitions)(const struct pruned_partition *partitions, size_t count);
};

extern const struct slot_printer SLOT_TEXT_PRINTER;
extern const struct slot_printer SLOT_JSON_PRINTER;

#endif
