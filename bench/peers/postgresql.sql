-- TPC-B's tables at :scale, and the transaction as a function.
-- The spare room on each page lets an update stay there and leave the index alone.

CREATE TABLE accounts (id int, balance bigint, branch bigint, filler text) WITH (fillfactor = 90);
CREATE TABLE tellers (LIKE accounts) WITH (fillfactor = 10);
CREATE TABLE branches (LIKE accounts) WITH (fillfactor = 10);
CREATE TABLE history (
    account bigint, teller bigint, branch bigint, delta bigint, time timestamptz, filler text);

INSERT INTO accounts
    SELECT id, 0, id / 100000, repeat('.', 82) FROM generate_series(0, :scale * 100000 - 1) id;
INSERT INTO tellers
    SELECT id, 0, id / 10, repeat('.', 82) FROM generate_series(0, :scale * 10 - 1) id;
INSERT INTO branches SELECT id, 0, id, repeat('.', 82) FROM generate_series(0, :scale - 1) id;
ALTER TABLE accounts ADD PRIMARY KEY (id);
ALTER TABLE tellers ADD PRIMARY KEY (id);
ALTER TABLE branches ADD PRIMARY KEY (id);

CREATE FUNCTION tpcb(a int, t int, b int, d int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    result bigint;
BEGIN
    UPDATE accounts SET balance = balance + d WHERE id = a RETURNING balance INTO result;
    UPDATE tellers SET balance = balance + d WHERE id = t;
    UPDATE branches SET balance = balance + d WHERE id = b;
    INSERT INTO history VALUES (a, t, b, d, now(), '........');
    RETURN result;
END $$;

VACUUM (FREEZE, ANALYZE);

-- The checkpoint leaves recycled log files.  A page's first change after it logs the whole page,
-- which would swamp a short run, so that is done now.
CHECKPOINT;
UPDATE accounts SET balance = 0 WHERE id % 25 = 0;
