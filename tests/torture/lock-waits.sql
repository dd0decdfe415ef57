-- Prints each statement of the application that has waited more than 1 s for a lock of pgcdc's.
SELECT format('%s waited %s for %s', waiter.query, clock_timestamp() - waitstart, blocker.query)
FROM pg_locks JOIN pg_stat_activity waiter USING (pid)
  JOIN pg_stat_activity blocker ON blocker.pid = ANY (pg_blocking_pids(waiter.pid))
WHERE NOT granted AND waitstart < clock_timestamp() - interval '1 s'
  AND waiter.application_name NOT LIKE 'pgcdc-%' AND blocker.application_name LIKE 'pgcdc-%'
  AND blocker.wait_event_type IS DISTINCT FROM 'Lock';
