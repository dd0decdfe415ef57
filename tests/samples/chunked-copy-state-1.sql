PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE pgcdc_feeds (id TEXT PRIMARY KEY, position INTEGER, heartbeat_ms INTEGER, revision INTEGER NOT NULL, state TEXT NOT NULL);
INSERT INTO pgcdc_feeds VALUES('7728896815762026771/src_1/shop',11072512,1799524454642,4,'{"version":1,"first":6394560,"lsn":11072512,"timeline":1,"backfill":[{"oid":16390,"rows":4,"copy":{"id":1799524454623000,"leaf":16390,"block":902,"file":16398,"lsn":11072512}}],"filters":[{"mask":["big.secret"],"drop":["big.pad"]}],"source":{"system_id":"7728896815762026771","server_start_ms":1799524447274,"publication":"shop","last_commit":[11072464,735,1799524454627],"idle_from":11072465}}');
CREATE TABLE pgcdc_holdings (feed TEXT, id INTEGER, state TEXT NOT NULL, PRIMARY KEY (feed, id));
INSERT INTO pgcdc_holdings VALUES('7728896815762026771/src_1/shop',2,'{"id":2,"oid":16385,"snapshot":6394728,"merged":null,"snapshot_id":1799524452990523,"redo":null,"copied":6394728,"shaped_at":null,"floor":null,"left":false,"stale":null,"extra":{"into":{"schema":"public","table":"t"},"empty":true},"shape":{"ctl":"schema","schema":"public","table":"t","oid":16385,"membership":16397,"replica_identity":"default","key":["id"],"columns":[{"name":"id","type":"integer","type_oid":23,"typmod":-1,"number":1}],"catalog":{"seen_at":6394728,"width":1,"columns":[{"name":"id","number":1,"type":"integer","not_null":true,"stamp":726,"base":"integer","type_oid":23}],"dropped":[],"storage":[{"oid":16385,"schema":"public","table":"t","file":16385,"implicit":true}],"unique":[[1]],"constraints":[],"xmin":729,"publication":{"oid":16397,"stamp":727,"owner":10,"options":"ttttf","item":1,"dead_items":0}},"width":1}}');
INSERT INTO pgcdc_holdings VALUES('7728896815762026771/src_1/shop',1,'{"id":1,"oid":16390,"snapshot":11072344,"merged":null,"snapshot_id":1799524454623000,"redo":null,"copied":null,"shaped_at":null,"floor":null,"left":false,"stale":null,"extra":{"into":{"schema":"public","table":"big"},"copy":{"phase":1,"id":1799524454623000,"lsn":11072344,"replacing":true,"staged":true}},"shape":{"ctl":"schema","schema":"public","table":"big","oid":16390,"membership":16397,"replica_identity":"default","key":["id"],"columns":[{"name":"id","type":"integer","type_oid":23,"typmod":-1,"number":1},{"name":"n","type":"integer","type_oid":23,"typmod":-1,"number":2},{"name":"secret","type":"text","type_oid":25,"typmod":-1,"number":3}],"catalog":{"seen_at":11072232,"width":4,"columns":[{"name":"id","number":1,"type":"integer","not_null":true,"stamp":726,"base":"integer","type_oid":23},{"name":"n","number":2,"type":"integer","not_null":false,"stamp":731,"base":"integer","type_oid":23},{"name":"secret","number":3,"type":"text","not_null":false,"stamp":731,"base":"text","type_oid":25,"filter":"mask"}],"dropped":[],"storage":[{"oid":16390,"schema":"public","table":"big","file":16398,"toast":16401,"implicit":true,"txId":731}],"unique":[[1]],"constraints":[],"xmin":734,"sample":{"txId":731,"nulls":[]},"publication":{"oid":16397,"stamp":727,"owner":10,"options":"ttttf","item":1,"dead_items":0}},"width":4}}');
CREATE TABLE pgcdc_claims (name TEXT PRIMARY KEY COLLATE NOCASE, label TEXT NOT NULL, feed TEXT);
INSERT INTO pgcdc_claims VALUES('big','public.big','7728896815762026771/src_1/shop');
INSERT INTO pgcdc_claims VALUES('t','public.t','7728896815762026771/src_1/shop');
CREATE TABLE pgcdc_parked (feed TEXT, holding INTEGER, commit_lsn INTEGER, lsn INTEGER, awaited_by TEXT, body TEXT NOT NULL, PRIMARY KEY (feed, holding, commit_lsn, lsn));
CREATE TABLE IF NOT EXISTS "big" (/* made by pgcdc */ "id" INTEGER, "n" INTEGER, "secret" TEXT, PRIMARY KEY ("id"));
INSERT INTO big VALUES(1,1,'***');
INSERT INTO big VALUES(2,2,'***');
CREATE TABLE IF NOT EXISTS "t" (/* made by pgcdc */ "id" INTEGER, PRIMARY KEY ("id"));
CREATE TABLE pgcdc_anchor (unused);
CREATE TABLE pgcdc_staging_3cffe4259f1a6ad0_1(
  id INT,
  n INT,
  secret TEXT
);
INSERT INTO pgcdc_staging_3cffe4259f1a6ad0_1 VALUES(1,-1,'***');
INSERT INTO pgcdc_staging_3cffe4259f1a6ad0_1 VALUES(2,-2,'***');
INSERT INTO pgcdc_staging_3cffe4259f1a6ad0_1 VALUES(3,-3,'***');
INSERT INTO pgcdc_staging_3cffe4259f1a6ad0_1 VALUES(4,4,'***');
CREATE INDEX pgcdc_awaited ON pgcdc_parked (feed, holding, awaited_by, commit_lsn, lsn);
CREATE UNIQUE INDEX "pgcdc_key:pgcdc_staging_3cffe4259f1a6ad0_1" ON pgcdc_staging_3cffe4259f1a6ad0_1 ("id");
COMMIT;
