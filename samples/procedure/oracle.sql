CREATE PROCEDURE unpaid(lowest IN NUMBER, heads OUT SYS_REFCURSOR, lines OUT SYS_REFCURSOR) AS
BEGIN
    LOCK TABLE order_head IN EXCLUSIVE MODE;
    OPEN heads FOR SELECT order_no, total FROM order_head WHERE order_no >= lowest AND total > 0 ORDER BY order_no;
    OPEN lines FOR SELECT order_no, item FROM order_line
        WHERE order_no IN (SELECT order_no FROM order_head WHERE order_no >= lowest AND total > 0) ORDER BY line_id;
    UPDATE order_head SET total = 0 WHERE order_no >= lowest AND total > 0;
END;
