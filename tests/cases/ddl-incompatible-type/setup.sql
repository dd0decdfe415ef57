-- A column and a key get types to which the old values cannot be cast.
CREATE TABLE flag (id int PRIMARY KEY, state text NOT NULL DEFAULT 'no');
CREATE TABLE rekeyed (id int PRIMARY KEY, v text);
INSERT INTO flag VALUES (1, 'certainly'), (2, 'no');
INSERT INTO rekeyed VALUES (1, 'a'), (2, 'b');
