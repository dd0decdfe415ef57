ALTER TYPE mood ADD VALUE 'it''s fine' BEFORE 'happy';
INSERT INTO diary VALUES (2, 'it''s fine', '{}');
ALTER TYPE mood ADD VALUE 'elated';
UPDATE diary SET past = '{elated}' WHERE id = 1;
UPDATE paint SET h = 'red' WHERE id = 2;
ALTER TYPE hue RENAME VALUE 'red' TO 'crimson';
INSERT INTO paint VALUES (3, 'crimson');
CREATE TYPE finish AS ENUM ('matt', 'gloss');
ALTER TABLE paint ADD f finish NOT NULL DEFAULT 'matt';
