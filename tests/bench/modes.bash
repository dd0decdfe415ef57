# shellcheck shell=bash
# The other shapes of target, beside a subscription into plain tables.

apply_with_row_guard() {
  drain_by_pgcdc --guard=row
  assert_same_sums "NOT _cdc_deleted"
}

apply_with_history() {
  drain_by_pgcdc --history
  assert_sql "$DST" "SELECT count(*) + 1 FROM orders" "$CHANGES"
}

bench_modes() {
  local theirs
  print_heading "Other targets, mixed changes"
  create_backlog mixed seed_postgres
  run_trials measure_subscription
  theirs=$seconds

  create_backlog mixed seed_postgres --guard=row
  run_trials apply_with_row_guard
  print_comparison --guard=row "$seconds" subscription "$theirs" 1

  create_backlog mixed seed_postgres --history
  run_trials apply_with_history
  print_comparison --history "$seconds" subscription "$theirs" 1
}
