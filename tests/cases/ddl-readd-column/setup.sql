-- A column is dropped and added again under its name and type, which empties it.
CREATE TABLE again (id int PRIMARY KEY, v text);
CREATE TABLE again_quiet (id int PRIMARY KEY, v text);
INSERT INTO again VALUES (1, 'old'), (2, 'old');
INSERT INTO again_quiet VALUES (1, 'old');
