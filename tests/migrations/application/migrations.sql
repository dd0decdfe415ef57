-- migration: Rails add_column with a default
ALTER TABLE users ADD COLUMN admin boolean DEFAULT false NOT NULL;
UPDATE users SET admin = true WHERE id = 1;
-- migration: Rails add_index, concurrently
CREATE INDEX CONCURRENTLY index_users_on_lower_name ON users (lower(name));
-- migration: Rails create_table with references
BEGIN;
CREATE TABLE wishlists (id bigserial PRIMARY KEY, user_id bigint NOT NULL REFERENCES users, created_at timestamp(6) NOT NULL DEFAULT now());
CREATE INDEX index_wishlists_on_user_id ON wishlists (user_id);
COMMIT;
INSERT INTO wishlists (user_id) VALUES (1), (2);
-- migration: Rails rename_column
ALTER TABLE users RENAME COLUMN nickname TO handle;
UPDATE users SET handle = 'h' || id WHERE id < 5;
-- migration: Rails remove_column, with its index
ALTER TABLE users DROP COLUMN legacy_token;
INSERT INTO users (account_id, email) VALUES (1, 'new@example.com');
-- migration: Rails backfill and change_column_null
INSERT INTO reviews (product_id) VALUES (4);
UPDATE reviews SET stars = 3 WHERE stars IS NULL;
ALTER TABLE reviews ALTER COLUMN stars SET NOT NULL;
-- migration: Rails add_check_constraint without validation, over a row that violates it
ALTER TABLE reviews ADD CONSTRAINT reviews_stars_check CHECK (stars BETWEEN 1 AND 5) NOT VALID;
INSERT INTO reviews (product_id, stars) VALUES (5, 4);
-- migration: Rails relaxes a check constraint
BEGIN;
ALTER TABLE accounts DROP CONSTRAINT accounts_plan_check;
ALTER TABLE accounts ADD CONSTRAINT accounts_plan_check CHECK (plan IN ('free', 'pro', 'team'));
COMMIT;
UPDATE accounts SET plan = 'team' WHERE id = 2;
-- migration: Rails remove_check_constraint
ALTER TABLE orders DROP CONSTRAINT orders_total_check;
INSERT INTO orders (user_id, total) VALUES (1, -5);
-- migration: Rails rename_table, with its sequence and indexes
BEGIN;
ALTER TABLE reviews RENAME TO ratings;
ALTER INDEX reviews_pkey RENAME TO ratings_pkey;
ALTER TABLE reviews_id_seq RENAME TO ratings_id_seq;
ALTER INDEX index_reviews_on_product_id RENAME TO index_ratings_on_product_id;
COMMIT;
INSERT INTO ratings (product_id, stars) VALUES (6, 2);
-- migration: Rails change_column under three views
BEGIN;
DROP VIEW top_customers, order_totals, large_orders;
ALTER TABLE orders ALTER COLUMN total TYPE numeric(12, 2);
CREATE VIEW order_totals AS SELECT u.id, u.name, sum(o.total) AS total FROM users u JOIN orders o ON o.user_id = u.id GROUP BY u.id;
CREATE VIEW large_orders AS SELECT total, id, state FROM orders WHERE total > 100;
CREATE VIEW top_customers AS SELECT id, name FROM order_totals WHERE total > 5;
COMMIT;
INSERT INTO orders (user_id, total) VALUES (2, 1234567890.12);
-- migration: Rails add_enum_value
ALTER TYPE order_state ADD VALUE 'paid' AFTER 'placed';
UPDATE orders SET state = 'paid' WHERE id = 3;
-- migration: Rails replaces a unique index with a partial one
ALTER TABLE coupons ADD COLUMN deleted_at timestamp(6);
DROP INDEX index_coupons_on_code;
CREATE UNIQUE INDEX index_coupons_on_code ON coupons (code) WHERE deleted_at IS NULL;
UPDATE coupons SET deleted_at = now();
INSERT INTO coupons (code) VALUES ('WELCOME');
-- migration: Rails enable_extension, and a column of its type
CREATE EXTENSION hstore;
ALTER TABLE products ADD COLUMN properties hstore;
UPDATE products SET properties = 'color=>red' WHERE id < 3;
-- migration: Rails adds a virtual column
ALTER TABLE products ADD COLUMN search tsvector GENERATED ALWAYS AS (to_tsvector('english', title)) STORED;
CREATE INDEX index_products_on_search ON products USING gin (search);
UPDATE products SET title = 'hammer' WHERE id = 1;
-- migration: Rails adds a partition, and an attribute to a composite type
CREATE TABLE events_2027 PARTITION OF events FOR VALUES FROM ('2027-01-01') TO ('2028-01-01');
INSERT INTO events (day) VALUES ('2027-02-01');
ALTER TYPE dimensions ADD ATTRIBUTE depth int;
UPDATE products SET size = ROW(1, 2, 3) WHERE id = 2;
-- migration: Rails replaces a function and a trigger
BEGIN;
CREATE OR REPLACE FUNCTION touch_updated_at() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN NEW.updated_at := now(); RETURN NEW; END $$;
DROP TRIGGER users_touch ON users;
CREATE TRIGGER users_touch BEFORE UPDATE OF email, handle ON users FOR EACH ROW WHEN (OLD.handle IN ('h1', 'h2')) EXECUTE FUNCTION touch_updated_at();
COMMIT;
UPDATE users SET handle = 'x' WHERE id = 1;
-- migration: Django AddField, whose default is dropped
BEGIN;
ALTER TABLE stock_warehouse ADD COLUMN capacity integer DEFAULT 0 NOT NULL CHECK (capacity >= 0);
ALTER TABLE stock_warehouse ALTER COLUMN capacity DROP DEFAULT;
INSERT INTO django_migrations (name) VALUES ('0002_capacity');
COMMIT;
INSERT INTO stock_warehouse (code, capacity) VALUES ('BER', 7);
-- migration: Django AlterField to a longer varchar
ALTER TABLE auth_group ALTER COLUMN name TYPE varchar(150);
INSERT INTO auth_group (name) VALUES (repeat('g', 120));
-- migration: Django AutoField to BigAutoField, with its foreign key
BEGIN;
ALTER TABLE auth_user_groups DROP CONSTRAINT auth_user_groups_group_id_fkey;
ALTER TABLE auth_group ALTER COLUMN id TYPE bigint USING id::bigint;
ALTER SEQUENCE auth_group_id_seq AS bigint;
ALTER TABLE auth_user_groups ALTER COLUMN group_id TYPE bigint USING group_id::bigint;
ALTER TABLE auth_user_groups ADD CONSTRAINT auth_user_groups_group_id_fk FOREIGN KEY (group_id) REFERENCES auth_group DEFERRABLE INITIALLY DEFERRED;
COMMIT;
INSERT INTO auth_group VALUES (5000000000, 'large');
INSERT INTO auth_user_groups (user_id, group_id) VALUES (2, 5000000000);
-- migration: Django AlterUniqueTogether
ALTER TABLE auth_user_groups DROP CONSTRAINT auth_user_groups_uniq;
INSERT INTO auth_user_groups (user_id, group_id) VALUES (1, 1);
-- migration: Django RemoveConstraint of an exclusion constraint
ALTER TABLE stock_booking DROP CONSTRAINT stock_booking_no_overlap;
INSERT INTO stock_booking (dock, during) VALUES (1, '[2,6)');
-- migration: Django AlterField from integer to varchar
ALTER TABLE addresses ALTER COLUMN zip TYPE varchar(10) USING lpad(zip::text, 5, '0');
INSERT INTO addresses (user_id, zip) VALUES (1, 'EC1A');
-- migration: Django replaces a serial column with an identity column
BEGIN;
ALTER TABLE stock_booking ALTER COLUMN id DROP DEFAULT;
DROP SEQUENCE stock_booking_id_seq;
ALTER TABLE stock_booking ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (START WITH 100);
COMMIT;
INSERT INTO stock_booking (dock, during) VALUES (2, '[1,2)');
-- migration: Django db_constraint=False, and DeleteModel
ALTER TABLE billing.payments DROP CONSTRAINT payments_invoice_fk;
INSERT INTO billing.payments (invoice_id, amount) VALUES (999, 1);
DROP TABLE django_session CASCADE;
-- migration: Prisma removes an enum value
BEGIN;
CREATE TYPE "Role_new" AS ENUM ('USER', 'ADMIN');
ALTER TABLE "Author" ALTER COLUMN role DROP DEFAULT;
ALTER TABLE "Author" ALTER COLUMN role TYPE "Role_new" USING (role::text::"Role_new");
ALTER TYPE "Role" RENAME TO "Role_old";
ALTER TYPE "Role_new" RENAME TO "Role";
DROP TYPE "Role_old";
ALTER TABLE "Author" ALTER COLUMN role SET DEFAULT 'USER';
COMMIT;
INSERT INTO "Author" (id, role) VALUES ('cy', 'ADMIN');
-- migration: Prisma makes a relation optional
ALTER TABLE "Post" DROP CONSTRAINT "Post_authorId_fkey";
ALTER TABLE "Post" ALTER COLUMN "authorId" DROP NOT NULL;
ALTER TABLE "Post" ADD CONSTRAINT "Post_authorId_fkey" FOREIGN KEY ("authorId") REFERENCES "Author" ON DELETE SET NULL ON UPDATE CASCADE;
DELETE FROM "Author" WHERE id = 'ann';
-- migration: Prisma gives an implicit relation table a primary key
ALTER TABLE "_PostToTag" ADD CONSTRAINT "_PostToTag_AB_pkey" PRIMARY KEY ("A", "B");
DROP INDEX "_PostToTag_AB_unique";
INSERT INTO "_PostToTag" VALUES (1, 2);
-- migration: Prisma adds a column with a volatile default, and a unique index
ALTER TABLE "Post" ADD COLUMN slug uuid NOT NULL DEFAULT gen_random_uuid();
CREATE UNIQUE INDEX "Post_slug_key" ON "Post" (slug);
INSERT INTO "Post" (title) VALUES ('second');
-- migration: Prisma changes a primary key from serial to text
ALTER TABLE "Post" DROP CONSTRAINT "Post_pkey", ALTER COLUMN id DROP DEFAULT, ALTER COLUMN id SET DATA TYPE text,
  ADD CONSTRAINT "Post_pkey" PRIMARY KEY (id);
DROP SEQUENCE "Post_id_seq";
INSERT INTO "Post" (id, title) VALUES ('ck1', 'third');
INSERT INTO _prisma_migrations VALUES ('last', now());
