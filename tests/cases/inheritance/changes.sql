UPDATE ONLY animal SET name = 'only' WHERE id = 1;
DELETE FROM ONLY animal WHERE id = 2;
UPDATE animal SET name = name || '!';
TRUNCATE ONLY animal;
INSERT INTO animal VALUES (2, 'again');
