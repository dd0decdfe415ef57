-- Columns come, are renamed twice and go within one backlog, so the catalog no longer knows what the changes name.
CREATE TABLE busy (id int PRIMARY KEY, v text);
INSERT INTO busy VALUES (1, 'a'), (2, 'b');
