-- Take the control character out of order 1003, and set its trigger rows back to 0.
UPDATE order_head SET note = replace(note, char(26), '') WHERE order_no = 1003;
UPDATE triggers SET status = 0 WHERE 30 IN (rowkey, parentrowkey);
