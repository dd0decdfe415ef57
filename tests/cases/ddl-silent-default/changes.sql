ALTER TABLE steady ADD tags text[] DEFAULT '{a,"b c"}', ADD since timestamptz DEFAULT now(), ADD note text DEFAULT E'it''s \\';
ALTER TABLE random ADD r float8 DEFAULT random();
ALTER TABLE counted ADD id serial PRIMARY KEY;
