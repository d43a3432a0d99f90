CREATE TABLE payment (debtor TEXT, creditor TEXT, amount TEXT NOT NULL, currency TEXT);
