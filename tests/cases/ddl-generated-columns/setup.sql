-- A generated column becomes an ordinary one, whose old values were never in the stream.
CREATE TABLE priced (id int PRIMARY KEY, net int, gross int GENERATED ALWAYS AS (net * 2) STORED);
INSERT INTO priced VALUES (1, 10), (2, 20);
