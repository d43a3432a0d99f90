CREATE PROCEDURE unpaid @lowest int AS
BEGIN
    DECLARE @taken TABLE (order_no bigint, total decimal(18, 2));
    INSERT INTO @taken SELECT TOP (500) order_no, total FROM order_head WITH (UPDLOCK) WHERE order_no >= @lowest AND total > 0;
    SELECT order_no, total FROM @taken ORDER BY order_no;
    SELECT order_no, item FROM order_line WHERE order_no IN (SELECT order_no FROM @taken) ORDER BY line_id;
    UPDATE order_head SET total = 0 WHERE order_no IN (SELECT order_no FROM @taken);
END
