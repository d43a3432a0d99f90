CREATE PROCEDURE unpaid(lowest int, OUT heads refcursor, OUT lines refcursor) LANGUAGE plpgsql AS $$
DECLARE
    taken bigint[] := ARRAY(SELECT order_no FROM order_head WHERE order_no >= lowest AND total > 0 LIMIT 500 FOR UPDATE);
BEGIN
    OPEN heads FOR SELECT order_no, total FROM order_head WHERE order_no = ANY (taken) ORDER BY order_no;
    OPEN lines FOR SELECT order_no, item FROM order_line WHERE order_no = ANY (taken) ORDER BY line_id;
    UPDATE order_head SET total = 0 WHERE order_no = ANY (taken);
END $$
