UPDATE long_key SET v = 1;
UPDATE long_key SET part = 2 WHERE k LIKE '2%';
UPDATE long_key SET k = 'short' WHERE k LIKE '3%';
DELETE FROM long_key WHERE k LIKE '4%';
