-- ALTER TYPE ... USING changes every value and leaves the type as it was, or seems to only widen it.
CREATE TABLE same (id int PRIMARY KEY, v text);
CREATE TABLE wider (id int PRIMARY KEY, n int);
CREATE TABLE round_trip (id int PRIMARY KEY, n numeric(6, 2));
INSERT INTO same VALUES (1, 'lower');
INSERT INTO wider VALUES (1, 5);
INSERT INTO round_trip VALUES (1, 1.75);
