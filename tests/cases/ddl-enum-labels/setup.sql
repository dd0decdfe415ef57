-- Enum labels are added in the middle and renamed, and a new enum comes with a new column.
CREATE TYPE mood AS ENUM ('sad', 'happy');
CREATE TYPE hue AS ENUM ('red', 'blue');
CREATE TABLE diary (id int PRIMARY KEY, m mood, past mood[]);
CREATE TABLE paint (id int PRIMARY KEY, h hue);
INSERT INTO diary VALUES (1, 'sad', '{sad,happy}');
INSERT INTO paint VALUES (1, 'red'), (2, 'blue');
