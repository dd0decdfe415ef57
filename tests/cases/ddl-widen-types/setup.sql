-- Types grow, the key's among them, and values arrive that the old ones could not hold.
CREATE TABLE roomy (id int PRIMARY KEY, code varchar(3), note varchar(3), price numeric(4, 2), at timestamp(0));
INSERT INTO roomy VALUES (1, 'abc', 'abc', 1.25, '2020-01-01');
