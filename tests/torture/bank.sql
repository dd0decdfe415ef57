-- Money moves between accounts, and each move leaves two entries in a table without a key.
CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL, moves int NOT NULL, terms text);
CREATE TABLE entries (transfer uuid, account int, amount int);
ALTER TABLE accounts ALTER terms SET STORAGE EXTERNAL;
ALTER TABLE entries REPLICA IDENTITY FULL;
INSERT INTO accounts
  SELECT g, 1000, 0, CASE WHEN g % 50 = 0 THEN repeat(g::text, 2000) END FROM generate_series(1, 1000) g;

-- These are large enough to be copied in chunks. Each keeps 4000 rows.
CREATE TABLE cards (id bigint PRIMARY KEY, account int NOT NULL, uses int, padding text, terms text);
CREATE TABLE tokens (account int NOT NULL, uses int, padding text);
ALTER TABLE cards ALTER terms SET STORAGE EXTERNAL;
ALTER TABLE tokens REPLICA IDENTITY FULL;
CREATE INDEX ON cards (account);
CREATE INDEX ON tokens (account);
INSERT INTO cards SELECT g, g % 1000 + 1, 0, repeat('c', 500), CASE WHEN g % 7 = 0 THEN repeat(g::text, 900) END
  FROM generate_series(1, 4000) g;
INSERT INTO tokens SELECT g % 2000 + 1, 0, repeat('t', 500) FROM generate_series(1, 4000) g;

-- Partition maintenance changes the partitions of the periods 1 to 4.
CREATE TABLE statements (period int, account int, balance bigint, PRIMARY KEY (period, account))
  PARTITION BY LIST (period);
CREATE TABLE statements_0 PARTITION OF statements FOR VALUES IN (0);
INSERT INTO statements SELECT 0, g, 0 FROM generate_series(1, 1000) g;

-- A tenth of the transfers leave a receipt, which is never changed. Its history must have each once.
CREATE TABLE receipts (transfer uuid);
ALTER TABLE receipts REPLICA IDENTITY FULL;
