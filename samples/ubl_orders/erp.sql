CREATE TABLE customers (customer_id TEXT PRIMARY KEY, company_name TEXT NOT NULL);
CREATE TABLE orders (order_id INTEGER PRIMARY KEY, customer_id TEXT REFERENCES customers, order_date DATE, shipped_date DATE);
CREATE TABLE order_details (order_id INTEGER REFERENCES orders, product_id INTEGER, unit_price TEXT, quantity INTEGER,
    PRIMARY KEY (order_id, product_id));
CREATE TABLE triggers (rowkey INTEGER PRIMARY KEY, parentrowkey INTEGER, tablename TEXT, tablekeyname TEXT,
    tablekey TEXT, direction TEXT, status INTEGER);

INSERT INTO customers VALUES ('FJORD', 'Fjord & Field AB');
INSERT INTO orders VALUES (1, 'FJORD', '2027-01-04', NULL);
INSERT INTO order_details VALUES (1, 42, '0.10', 3);
INSERT INTO triggers VALUES (1, NULL, 'orders', 'order_id', '1', 'O', 0);
