-- What a reader of the target must see at any moment. Prints "sound", or what is wrong. Two tables
-- need agree only while neither is being copied again.
SELECT CASE
  WHEN accounts <> 1000 THEN accounts || ' accounts'
  WHEN terms <> 20 THEN terms || ' accounts with their terms'
  WHEN money <> 1000000 THEN money || ' in all accounts'
  WHEN broken > 0 THEN broken || ' transfers without exactly their two entries'
  WHEN cards <> 4000 THEN cards || ' cards'
  WHEN tokens <> 4000 THEN tokens || ' tokens'
  WHEN moves <> entries AND NOT (TABLE copying) THEN moves || ' moves, but ' || entries || ' entries'
  ELSE 'sound' END
FROM (SELECT count(*) accounts, count(terms) terms, sum(balance) money, sum(moves) moves FROM accounts) a,
     (SELECT count(*) cards FROM cards) c, (SELECT count(*) tokens FROM tokens) t,
     (SELECT count(*) FILTER (WHERE legs <> 2 OR net <> 0) broken, coalesce(sum(legs), 0) entries
      FROM (SELECT count(*) legs, sum(amount) net FROM entries GROUP BY transfer) transfers) e;
