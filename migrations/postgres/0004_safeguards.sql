-- Further tables of the store, which keep work from being repeated or missed. Safe to run again.

SELECT pg_advisory_xact_lock(hashtext('rowgate migrate'));

-- The store's identity: one random value, which a backup keeps.
CREATE TABLE IF NOT EXISTS RG_STORE (
    STORE_ID varchar(64),
    PRIMARY KEY (STORE_ID)
);

-- An execution whose before_execution hook has run, with the totals that after_execution has been given.
CREATE TABLE IF NOT EXISTS RG_HOOK (
    CC_ID varchar(20),
    CC_EXE_ID varchar(64),
    CC_DATE varchar(8),
    DONE_CNT bigint NOT NULL,
    DONE_AMT varchar(64) NOT NULL,
    PRIMARY KEY (CC_ID, CC_EXE_ID, CC_DATE)
);

-- Under delivery = "at_most_once": a record that may have reached its service.
CREATE TABLE IF NOT EXISTS RG_CALL (
    CC_ID varchar(20),
    CC_EXE_ID varchar(64),
    SEQ bigint,
    CC_DATE varchar(8),
    PRIMARY KEY (CC_ID, CC_EXE_ID, SEQ, CC_DATE)
);

-- What a polling cursor has yet to settle, as JSON. RG_ROUTE.POLL_CURSOR is its settled value.
CREATE TABLE IF NOT EXISTS RG_POLL (
    CC_ID varchar(20),
    STATE varchar(4000) NOT NULL,
    PRIMARY KEY (CC_ID)
);

-- A row that a polling cursor has sent, and may read again.
CREATE TABLE IF NOT EXISTS RG_POLLED (
    CC_ID varchar(20),
    VALUE_HASH bigint,
    ROW_HASH bigint,
    GENERATION bigint NOT NULL,
    PRIMARY KEY (CC_ID, VALUE_HASH, ROW_HASH)
);

-- Since when a source or a service has been out. REASON is for work that no node can begin.
CREATE TABLE IF NOT EXISTS RG_OUTAGE (
    CC_ID varchar(20),
    SIDE varchar(10),
    STARTED_AT bigint NOT NULL,
    REASON varchar(4000),
    PRIMARY KEY (CC_ID, SIDE)
);

-- How an execution of a job was started: its {date}, and whether with --fresh.
CREATE TABLE IF NOT EXISTS RG_JOB_START (
    JOB_EXECUTION_ID varchar(40),
    JOB_DATE varchar(10) NOT NULL,
    IS_FRESH bigint NOT NULL,
    PRIMARY KEY (JOB_EXECUTION_ID)
);

-- The content of an input file that a partition of a job has read to its end.
CREATE TABLE IF NOT EXISTS RG_JOB_INPUT (
    JOB_EXECUTION_ID varchar(40),
    TASK_SEQ bigint,
    INPUT_HASH varchar(32) NOT NULL,
    ITEM_CNT bigint NOT NULL,
    PRIMARY KEY (JOB_EXECUTION_ID, TASK_SEQ)
);

CREATE INDEX IF NOT EXISTS RG_JOB_INPUT_HASH ON RG_JOB_INPUT (INPUT_HASH);

INSERT INTO RG_STORE (STORE_ID) SELECT md5(random()::text || clock_timestamp()::text) WHERE NOT EXISTS (SELECT 1 FROM RG_STORE);
INSERT INTO RG_MIGRATION (VERSION) VALUES (4) ON CONFLICT DO NOTHING;
