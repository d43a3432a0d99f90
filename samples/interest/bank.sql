CREATE TABLE account (id INTEGER PRIMARY KEY, holder TEXT NOT NULL);
CREATE TABLE posting (id INTEGER PRIMARY KEY, account INTEGER NOT NULL REFERENCES account, amount TEXT NOT NULL);
INSERT INTO account VALUES (1, 'Fjord & Field AB'), (2, 'Norra Bygg'), (3, 'Åre Snickeri');
