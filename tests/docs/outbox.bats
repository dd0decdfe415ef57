#!/usr/bin/env bats
# The commands of share/doc/outbox.md that need no Kafka broker or S3 server.

load ../helpers/harness
load ../helpers/cookbook
CLUSTERS=src

@test "outbox guide: rows and messages reach a command, and only granted roles emit messages" {
  print_guide_block outbox "Set up" 1 sql | run_sql "$SRC"
  print_guide_block outbox "Set up" 1 | bash -e
  printf '#!/bin/sh\ncat >>published\n' >publish.sh
  chmod +x publish.sh
  run_sql "$SRC" "CREATE ROLE app LOGIN; CREATE ROLE pgcdc LOGIN REPLICATION; CREATE ROLE guest LOGIN"
  print_guide_block outbox "Who may emit messages" 1 sql | run_sql "$SRC"

  SRC="$SRC user=pgcdc" bg_start pipe "$(print_guide_block outbox "Other destinations" 1)"
  print_guide_block outbox "Set up" 2 sql | run_sql "$SRC"
  wait_until grep -qF outbox.event.order published
  assert_eq "$(jq -c '[.key, .payload]' published)" '["4812",{"total":150}]'

  print_guide_block outbox "Keep the table small" 1 sql >message.sql
  run -3 run_sql "$SRC user=guest" <message.sql
  assert_contains "$output" "permission denied"
  bg_kill pipe
  wait_for_released outbox
  run_sql "$SRC user=app" <message.sql
  pgcdc-stream -d "$SRC" -S outbox --messages --once --ack=none | pgcdc-outbox --untrusted=refuse >events.ndjson
  assert_eq "$(jq -sc 'map(select(.op)) | last | [.topic, .key, .source.txId > $txid]' --argjson txid "$(jq .source.txId published)" events.ndjson)" \
    '["outbox.event.order","4812",true]'
}
