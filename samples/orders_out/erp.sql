-- A small ERP. Money is TEXT, because SQLite would keep a DECIMAL as a float.
CREATE TABLE order_head (
    order_no INTEGER PRIMARY KEY,
    customer TEXT NOT NULL,
    ordered DATE NOT NULL,
    total TEXT NOT NULL,
    note TEXT
);
CREATE TABLE order_line (
    line_id INTEGER PRIMARY KEY,
    order_no INTEGER NOT NULL REFERENCES order_head,
    item TEXT NOT NULL,
    qty INTEGER NOT NULL,
    price TEXT NOT NULL
);
CREATE TABLE triggers (
    rowkey INTEGER PRIMARY KEY AUTOINCREMENT,
    parentrowkey INTEGER,
    tablekey TEXT NOT NULL,
    tablename TEXT NOT NULL,
    tablekeyname TEXT NOT NULL,
    direction TEXT NOT NULL DEFAULT 'O',
    status INTEGER NOT NULL,
    created TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    createdby TEXT NOT NULL DEFAULT 'ERP'
);
CREATE INDEX triggers_status ON triggers (status, rowkey);
CREATE INDEX triggers_parent ON triggers (parentrowkey);

-- Every order is written in five steps.
-- 1. The head.
INSERT INTO order_head VALUES (1001, 'Fjord & Field AB', '2027-01-04', '1249.50', NULL);
-- 2. Its trigger row, at -1: still being written.
INSERT INTO triggers (rowkey, tablekey, tablename, tablekeyname, status) VALUES (10, 1001, 'order_head', 'order_no', -1);
-- 3. The lines.
INSERT INTO order_line (order_no, item, qty, price) VALUES (1001, 'Oak plank', 10, '112.45'), (1001, 'Wood glue', 2, '62.50');
-- 4. Their trigger rows, at -1.
INSERT INTO triggers (parentrowkey, tablekey, tablename, tablekeyname, status)
    SELECT 10, line_id, 'order_line', 'line_id', -1 FROM order_line WHERE order_no = 1001;
-- 5. All of them to 0: the family is due.
UPDATE triggers SET status = 0 WHERE 10 IN (rowkey, parentrowkey);

INSERT INTO order_head VALUES (1002, 'Hanbit 목재', '2027-01-05', '89.90', 'Gate <2>, before noon');
INSERT INTO triggers (rowkey, tablekey, tablename, tablekeyname, status) VALUES (20, 1002, 'order_head', 'order_no', -1);
INSERT INTO order_line (order_no, item, qty, price) VALUES (1002, 'Hinge', 10, '8.99');
INSERT INTO triggers (parentrowkey, tablekey, tablename, tablekeyname, status)
    SELECT 20, line_id, 'order_line', 'line_id', -1 FROM order_line WHERE order_no = 1002;
UPDATE triggers SET status = 0 WHERE 20 IN (rowkey, parentrowkey);

-- This note ends in U+001A, which XML cannot carry.
INSERT INTO order_head VALUES (1003, 'Norra Bygg', '2027-01-06', '4310.00', 'Pasted from an old terminal' || char(26));
INSERT INTO triggers (rowkey, tablekey, tablename, tablekeyname, status) VALUES (30, 1003, 'order_head', 'order_no', -1);
INSERT INTO order_line (order_no, item, qty, price) VALUES (1003, 'Beam', 4, '990.00'), (1003, 'Bolt', 100, '3.50');
INSERT INTO triggers (parentrowkey, tablekey, tablename, tablekeyname, status)
    SELECT 30, line_id, 'order_line', 'line_id', -1 FROM order_line WHERE order_no = 1003;
UPDATE triggers SET status = 0 WHERE 30 IN (rowkey, parentrowkey);

INSERT INTO order_head VALUES (1004, 'Åre Snickeri', '2027-01-07', '560.25', '');
INSERT INTO triggers (rowkey, tablekey, tablename, tablekeyname, status) VALUES (40, 1004, 'order_head', 'order_no', -1);
INSERT INTO order_line (order_no, item, qty, price) VALUES (1004, 'Varnish', 3, '149.75'), (1004, 'Brush', 2, '39.50'), (1004, 'Tape', 4, '8.00');
INSERT INTO triggers (parentrowkey, tablekey, tablename, tablekeyname, status)
    SELECT 40, line_id, 'order_line', 'line_id', -1 FROM order_line WHERE order_no = 1004;
UPDATE triggers SET status = 0 WHERE 40 IN (rowkey, parentrowkey);
