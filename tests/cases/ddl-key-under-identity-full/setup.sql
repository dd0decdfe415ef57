-- Under REPLICA IDENTITY FULL the WAL does not name the key, and today's key did not hold for yesterday's rows.
CREATE TABLE tidied (id int, v text);
ALTER TABLE tidied REPLICA IDENTITY FULL;
INSERT INTO tidied VALUES (1, 'first');
