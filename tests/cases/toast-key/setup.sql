-- The key itself is stored out of line, so an update's new row lacks it.
CREATE TABLE long_key (k text, part int, v int, PRIMARY KEY (k, part));
ALTER TABLE long_key ALTER k SET STORAGE EXTERNAL;
INSERT INTO long_key SELECT repeat(g::text, 2300), 1, 0 FROM generate_series(1, 4) g;
