-- GENERATED ALWAYS identity columns, as the key and beside it, take the source's values, also when those change.
CREATE TABLE ticket (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, title text);
CREATE TABLE stub (code text PRIMARY KEY, n bigint GENERATED ALWAYS AS IDENTITY (START 100), v int);
INSERT INTO ticket (title) VALUES ('a'), ('b');
INSERT INTO stub (code) VALUES ('a'), ('b');
