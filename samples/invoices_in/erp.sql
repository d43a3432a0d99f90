CREATE TABLE invoice (id INTEGER PRIMARY KEY, invoice_no TEXT NOT NULL UNIQUE, issued DATE);
CREATE TABLE invoice_line (invoice_id INTEGER REFERENCES invoice, line_no INTEGER, amount TEXT, currency TEXT,
    PRIMARY KEY (invoice_id, line_no));
CREATE TABLE triggers (rowkey INTEGER PRIMARY KEY, parentrowkey INTEGER, tablename TEXT, tablekeyname TEXT,
    tablekey TEXT, direction TEXT, status INTEGER);
