CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $rowgate$
DECLARE
    rowgate_key text;
BEGIN
    FOR rowgate_key IN {new_keys} UNION {old_keys} LOOP
        CONTINUE WHEN rowgate_key IS NULL;
        UPDATE rowgate_trigger SET status = 0
            WHERE rowkey = (SELECT MIN(rowkey + 0) FROM rowgate_trigger WHERE tablekey = rowgate_key AND tablename = {root} AND direction = 'O');
        IF NOT FOUND THEN
            INSERT INTO rowgate_trigger (tablekey, tablename, tablekeyname, status) VALUES (rowgate_key, {root}, {key_name}, 0);
        END IF;
    END LOOP;
    -- A transaction that has notified cannot be prepared for a two-phase commit.
    IF current_setting('max_prepared_transactions') = '0' THEN
        PERFORM pg_notify('rowgate', {root});
    END IF;
    RETURN NULL;
END $rowgate$;
DROP TRIGGER IF EXISTS {name} ON {table};
CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION {name}();
