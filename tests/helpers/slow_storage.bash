# shellcheck shell=bash
# A cluster whose reads of tables and indexes take 0.5 ms each.

# cluster_start_slow NAME [SETTING=VALUE...]: cluster_start, with the library that delays reads.
cluster_start_slow() {
  # The server's user may have no access to the build directory.
  [[ -e $WORK/slow_reads.so ]] || install -m 755 "$PGCDC_BUILD/tools/slow_reads.so" "$WORK" || return
  LD_PRELOAD=$WORK/slow_reads.so SLOW_READS=$WORK/slow_reads.on cluster_start "$@"
}

enable_slow_reads() { touch "$WORK/slow_reads.on"; }
disable_slow_reads() { rm -f "$WORK/slow_reads.on"; }
