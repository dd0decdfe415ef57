-- Keys swapped, shifted and reused within one batch, while a large value stays with its row.
CREATE TABLE seat (id int PRIMARY KEY, who text, notes text);
ALTER TABLE seat ALTER notes SET STORAGE EXTERNAL;
INSERT INTO seat SELECT g, 'guest ' || g, repeat(g::text, 5000) FROM generate_series(1, 6) g;
