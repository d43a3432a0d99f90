-- Further tables of the store, which keep work from being repeated or missed. Safe to run again.

-- The store's identity: one random value, which a backup keeps.
IF OBJECT_ID(N'RG_STORE', N'U') IS NULL
CREATE TABLE RG_STORE (
    STORE_ID nvarchar(64),
    PRIMARY KEY (STORE_ID)
);
GO

-- An execution whose before_execution hook has run, with the totals that after_execution has been given.
IF OBJECT_ID(N'RG_HOOK', N'U') IS NULL
CREATE TABLE RG_HOOK (
    CC_ID nvarchar(20),
    CC_EXE_ID nvarchar(64),
    CC_DATE nvarchar(8),
    DONE_CNT bigint NOT NULL,
    DONE_AMT nvarchar(64) NOT NULL,
    PRIMARY KEY (CC_ID, CC_EXE_ID, CC_DATE)
);
GO

-- Under delivery = "at_most_once": a record that may have reached its service.
IF OBJECT_ID(N'RG_CALL', N'U') IS NULL
CREATE TABLE RG_CALL (
    CC_ID nvarchar(20),
    CC_EXE_ID nvarchar(64),
    SEQ bigint,
    CC_DATE nvarchar(8),
    PRIMARY KEY (CC_ID, CC_EXE_ID, SEQ, CC_DATE)
);
GO

-- What a polling cursor has yet to settle, as JSON. RG_ROUTE.POLL_CURSOR is its settled value.
IF OBJECT_ID(N'RG_POLL', N'U') IS NULL
CREATE TABLE RG_POLL (
    CC_ID nvarchar(20),
    STATE nvarchar(4000) NOT NULL,
    PRIMARY KEY (CC_ID)
);
GO

-- A row that a polling cursor has sent, and may read again.
IF OBJECT_ID(N'RG_POLLED', N'U') IS NULL
CREATE TABLE RG_POLLED (
    CC_ID nvarchar(20),
    VALUE_HASH bigint,
    ROW_HASH bigint,
    GENERATION bigint NOT NULL,
    PRIMARY KEY (CC_ID, VALUE_HASH, ROW_HASH)
);
GO

-- Since when a source or a service has been out. REASON is for work that no node can begin.
IF OBJECT_ID(N'RG_OUTAGE', N'U') IS NULL
CREATE TABLE RG_OUTAGE (
    CC_ID nvarchar(20),
    SIDE nvarchar(10),
    STARTED_AT bigint NOT NULL,
    REASON nvarchar(4000),
    PRIMARY KEY (CC_ID, SIDE)
);
GO

-- How an execution of a job was started: its {date}, and whether with --fresh.
IF OBJECT_ID(N'RG_JOB_START', N'U') IS NULL
CREATE TABLE RG_JOB_START (
    JOB_EXECUTION_ID nvarchar(40),
    JOB_DATE nvarchar(10) NOT NULL,
    IS_FRESH bigint NOT NULL,
    PRIMARY KEY (JOB_EXECUTION_ID)
);
GO

-- The content of an input file that a partition of a job has read to its end.
IF OBJECT_ID(N'RG_JOB_INPUT', N'U') IS NULL BEGIN
CREATE TABLE RG_JOB_INPUT (
    JOB_EXECUTION_ID nvarchar(40),
    TASK_SEQ bigint,
    INPUT_HASH nvarchar(32) NOT NULL,
    ITEM_CNT bigint NOT NULL,
    PRIMARY KEY (JOB_EXECUTION_ID, TASK_SEQ)
);
CREATE INDEX RG_JOB_INPUT_HASH ON RG_JOB_INPUT (INPUT_HASH);
END;
GO

INSERT INTO RG_STORE (STORE_ID) SELECT CONVERT(nvarchar(64), NEWID()) WHERE NOT EXISTS (SELECT 1 FROM RG_STORE);
IF NOT EXISTS (SELECT 1 FROM RG_MIGRATION WHERE VERSION = 4) INSERT INTO RG_MIGRATION (VERSION) VALUES (4);
GO
