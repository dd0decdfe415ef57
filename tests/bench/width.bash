# shellcheck shell=bash
# Other shapes of backlog, each beside a subscription. SHAPES picks among them.

: "${SHAPES:=text_8kb jsonb_8kb bytea_8kb 200_columns 2000_tables uuid_key composite_key deletes
  keyless_inserts keyless_updates unique_indexes one_row_transactions 1500_tables 151_columns
  large_transaction five_indexes}"

bench_width() {
  local shape
  print_heading "Other shapes into a second cluster"
  for shape in $SHAPES; do
    create_backlog "$shape" seed_postgres
    compare_with_subscription "${shape//_/ }" 1.5
  done
  print_figure "peak memory of pgcdc-stream" "$(get_peak_memory_mb stream)" MB 32
  print_figure "peak memory of pgcdc-apply" "$(get_peak_memory_mb apply)" MB 96
}
