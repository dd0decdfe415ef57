-- A parent and its children share keys; a change of one must not reach the others.
CREATE TABLE animal (id int PRIMARY KEY, name text);
CREATE TABLE bird (wings int, PRIMARY KEY (id)) INHERITS (animal);
CREATE TABLE fish (PRIMARY KEY (id)) INHERITS (animal);
INSERT INTO animal VALUES (1, 'animal'), (2, 'animal');
INSERT INTO bird VALUES (1, 'bird', 2), (2, 'bird', 2);
INSERT INTO fish VALUES (1, 'fish');
