-- One table leaves the publication and comes back, and another joins it with rows.
CREATE TABLE absent (id int PRIMARY KEY, v text);
INSERT INTO absent VALUES (1, 'a'), (2, 'b');
CREATE PUBLICATION cases FOR TABLE absent;
