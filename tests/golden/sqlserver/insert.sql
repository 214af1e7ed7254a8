/* Loads with write = 'insert' and error_allowance = 100, of a table with the columns id int PRIMARY KEY, v varchar(9).
    */

SET ANSI_NULLS, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER ON;
SET ANSI_NULL_DFLT_ON ON;
SET XACT_ABORT ON;
SET NOCOUNT OFF;
SET LOCK_TIMEOUT -1

SELECT (SELECT COUNT(*) FROM sys.types WHERE name = N'json' AND is_user_defined = 0), (SELECT COUNT(*) FROM sys.types
    WHERE name = N'vector' AND is_user_defined = 0), CAST(DATABASEPROPERTYEX(DB_NAME(), 'Collation') AS nvarchar(128))

SET LOCK_TIMEOUT 540000;
SELECT CASE WHEN CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)) = N'READ_ONLY' THEN
    ISNULL(CAST(SERVERPROPERTY('ServerName') AS nvarchar(128)), N'') + ISNULL(N' ' + CAST(DATABASEPROPERTYEX(DB_NAME(),
    'ReplicaID') AS nvarchar(128)), N'') END

EXEC sys.sp_getapplock @P2, 'Exclusive', 'Session', 0;
SELECT 1 WHERE OBJECT_ID(@P1) IS NOT NULL;
EXEC sys.sp_releaseapplock @P2, 'Session'

EXEC sys.sp_getapplock @P5, 'Exclusive', 'Session', 0;
BEGIN TRY IF SCHEMA_ID(@P1) IS NULL EXEC (@P2) END TRY BEGIN CATCH IF SCHEMA_ID(@P3) IS NULL EXEC (@P4) END CATCH;
EXEC sys.sp_releaseapplock @P5, 'Session'

EXEC sys.sp_getapplock @P3, 'Exclusive', 'Session', 0;
BEGIN TRY IF OBJECT_ID(@P1) IS NULL CREATE TABLE [TAILRACE].[STATE] (TARGET nvarchar(450) COLLATE Latin1_General_BIN2
    NOT NULL PRIMARY KEY, OWNER nvarchar(64) NOT NULL, VERSION bigint NOT NULL, STATE nvarchar(max) NOT NULL, UPDATED_AT
    datetimeoffset(7) NOT NULL) END TRY BEGIN CATCH IF OBJECT_ID(@P2) IS NULL CREATE TABLE [TAILRACE].[STATE] (TARGET
    nvarchar(450) COLLATE Latin1_General_BIN2 NOT NULL PRIMARY KEY, OWNER nvarchar(64) NOT NULL, VERSION bigint NOT
    NULL, STATE nvarchar(max) NOT NULL, UPDATED_AT datetimeoffset(7) NOT NULL) END CATCH;
EXEC sys.sp_releaseapplock @P3, 'Session'

EXEC sys.sp_getapplock @P2, 'Exclusive', 'Session', 0;
SELECT TARGET, CAST(OWNER AS nvarchar(max)), VERSION, STATE, @P1 FROM [TAILRACE].[STATE];
EXEC sys.sp_releaseapplock @P2, 'Session'

EXEC sys.sp_getapplock @P1, 'Exclusive', 'Session', 0;
SELECT name, OBJECT_SCHEMA_NAME(parent_object_id), OBJECT_NAME(parent_object_id),
    OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id), is_disabled, delete_referential_action,
    update_referential_action FROM sys.foreign_keys WHERE is_disabled = 0 ORDER BY name, object_id;
EXEC sys.sp_releaseapplock @P1, 'Session'

EXEC sys.sp_getapplock @P2, 'Exclusive', 'Session', 0;
SELECT column_id, name, TYPE_NAME(CASE WHEN user_type_id > 255 AND system_type_id <> 240 THEN system_type_id ELSE
    user_type_id END), max_length, precision, scale, collation_name, is_nullable, is_computed, is_identity,
    default_object_id, generated_always_type FROM sys.columns WHERE object_id = OBJECT_ID(@P1);
EXEC sys.sp_releaseapplock @P2, 'Session'

EXEC sys.sp_getapplock @P4, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = 0;
MERGE INTO [TAILRACE].[STATE] WITH (HOLDLOCK) AS t USING (SELECT * FROM (VALUES (@P1, @P2, 0, @P3)) AS v (TARGET, OWNER,
    VERSION, STATE)) AS s ON t.TARGET = s.TARGET COLLATE Latin1_General_BIN2 WHEN NOT MATCHED THEN INSERT (TARGET,
    OWNER, VERSION, STATE, UPDATED_AT) VALUES (s.TARGET, s.OWNER, s.VERSION, s.STATE, SYSDATETIMEOFFSET());
SET @changed += @@ROWCOUNT;
SET @step = NULL;
SET @swap = NULL;
COMMIT;
SELECT NULL, @changed, @fell_back;
END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK;
SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE(), @step, @overtaken, @swap;
END CATCH;
EXEC sys.sp_releaseapplock @P4, 'Session'

EXEC sys.sp_getapplock @P3, 'Exclusive', 'Session', 0;
SELECT TARGET, CAST(OWNER AS nvarchar(max)), VERSION, STATE, @P1 FROM [TAILRACE].[STATE] WHERE TARGET IN (@P2);
EXEC sys.sp_releaseapplock @P3, 'Session'

EXEC sys.sp_getapplock @P3, 'Exclusive', 'Session', 0;
BEGIN TRY IF OBJECT_ID(@P1) IS NULL CREATE TABLE [dbo].[item] ([id] int, [v] varchar(9), [_TR_DELETED] bit, [_TR_SEQ]
    bigint, [_TR_SYNCED_AT] datetimeoffset(7)) END TRY BEGIN CATCH IF OBJECT_ID(@P2) IS NULL CREATE TABLE [dbo].[item]
    ([id] int, [v] varchar(9), [_TR_DELETED] bit, [_TR_SEQ] bigint, [_TR_SYNCED_AT] datetimeoffset(7)) END CATCH;
EXEC sys.sp_releaseapplock @P3, 'Session'

EXEC sys.sp_getapplock @P6, 'Exclusive', 'Session', 0;
SELECT (SELECT COUNT(*) FROM sys.indexes WHERE object_id = OBJECT_ID(@P1) AND is_unique = 1), (SELECT COUNT(*) FROM
    sys.triggers WHERE parent_id = OBJECT_ID(@P2)), (SELECT COUNT(*) FROM sys.foreign_keys WHERE parent_object_id =
    OBJECT_ID(@P3)), COALESCE(OBJECTPROPERTY(OBJECT_ID(@P4), 'TableHasForeignRef'), 0), (SELECT COUNT(*) FROM
    sys.columns WHERE object_id = OBJECT_ID(@P5) AND is_masked = 1), USER_NAME();
EXEC sys.sp_releaseapplock @P6, 'Session'

EXEC sys.sp_getapplock @P4, 'Exclusive', 'Session', 0;
IF OBJECT_ID(@P1) IS NOT NULL AND NOT EXISTS (SELECT 1 FROM sys.index_columns AS i JOIN sys.columns AS c ON c.object_id
    = i.object_id AND c.column_id = i.column_id WHERE i.object_id = OBJECT_ID(@P2) AND i.key_ordinal = 1 AND c.name =
    @P3) BEGIN TRY DROP INDEX IF EXISTS _tr_key ON [dbo].[item];
CREATE INDEX _tr_key ON [dbo].[item] ([id]) END TRY BEGIN CATCH SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE()
    END CATCH;
EXEC sys.sp_releaseapplock @P4, 'Session'

EXEC sys.sp_getapplock @P2, 'Exclusive', 'Session', 0;
SELECT (SELECT CONVERT(nvarchar(30), modify_date, 126) FROM sys.objects WHERE object_id = OBJECT_ID(@P1));
EXEC sys.sp_releaseapplock @P2, 'Session'

CREATE TABLE #tailrace_batch0 (C0 bigint NULL, C1 nvarchar(9) NULL, SEQ bigint NULL, OP varchar(48) COLLATE
    Latin1_General_BIN2 NULL, HAS_VALUES bit NULL, PART bigint NULL, PLACE bigint NULL);
CREATE UNIQUE CLUSTERED INDEX parts ON #tailrace_batch0 (PART, PLACE);

SELECT TOP 0 * FROM #tailrace_batch0

INSERT BULK #tailrace_batch0 ([C0] bigint, [C1] nvarchar(18), [SEQ] bigint, [OP] varchar(48), [HAS_VALUES] bit, [PART]
    bigint, [PLACE] bigint)

EXEC sys.sp_getapplock @P1, 'Exclusive', 'Session', 0;
SELECT COUNT(*) FROM (SELECT s.SEQ, s.C0 AS C0 FROM (SELECT CAST(C0 AS int) AS C0, CAST(C1 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS
    varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL
    AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS
    datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS s JOIN [dbo].[item] AS t ON t.[id] = s.C0 WHERE s.OP
    = 'd' OR (((s.C0 <> t.[id] OR s.C0 IS NULL AND t.[id] IS NOT NULL OR s.C0 IS NOT NULL AND t.[id] IS NULL)) OR ((s.C1
    <> t.[v] OR s.C1 IS NULL AND t.[v] IS NOT NULL OR s.C1 IS NOT NULL AND t.[v] IS NULL) OR (CAST(s.C1 AS
    varbinary(max)) <> CAST(t.[v] AS varbinary(max)) OR CAST(s.C1 AS varbinary(max)) IS NULL AND CAST(t.[v] AS
    varbinary(max)) IS NOT NULL OR CAST(s.C1 AS varbinary(max)) IS NOT NULL AND CAST(t.[v] AS varbinary(max)) IS NULL)
    OR (DATALENGTH(s.C1) <> DATALENGTH(t.[v]) OR DATALENGTH(s.C1) IS NULL AND DATALENGTH(t.[v]) IS NOT NULL OR
    DATALENGTH(s.C1) IS NOT NULL AND DATALENGTH(t.[v]) IS NULL))) UNION ALL SELECT s.SEQ, s.C0 AS C0 FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(SEQ AS bigint) AS
    SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS
    datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL
    AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS s JOIN (SELECT
    * FROM (SELECT p.*, ROW_NUMBER() OVER (PARTITION BY C0 ORDER BY SEQ) AS _TR_PLACE FROM (SELECT * FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(SEQ AS bigint) AS
    SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS
    datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL
    AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS p WHERE OP <>
    'd') AS p) AS q WHERE _TR_PLACE = 1) AS f ON f.C0 = s.C0 WHERE s.SEQ > f.SEQ AND (s.OP = 'd' OR (((s.C0 <> f.C0 OR
    s.C0 IS NULL AND f.C0 IS NOT NULL OR s.C0 IS NOT NULL AND f.C0 IS NULL)) OR ((s.C1 <> f.C1 OR s.C1 IS NULL AND f.C1
    IS NOT NULL OR s.C1 IS NOT NULL AND f.C1 IS NULL) OR (CAST(s.C1 AS varbinary(max)) <> CAST(f.C1 AS varbinary(max))
    OR CAST(s.C1 AS varbinary(max)) IS NULL AND CAST(f.C1 AS varbinary(max)) IS NOT NULL OR CAST(s.C1 AS varbinary(max))
    IS NOT NULL AND CAST(f.C1 AS varbinary(max)) IS NULL) OR (DATALENGTH(s.C1) <> DATALENGTH(f.C1) OR DATALENGTH(s.C1)
    IS NULL AND DATALENGTH(f.C1) IS NOT NULL OR DATALENGTH(s.C1) IS NOT NULL AND DATALENGTH(f.C1) IS NULL)))) AND NOT
    EXISTS (SELECT 1 FROM [dbo].[item] AS t WHERE t.[id] = s.C0)) AS c;
EXEC sys.sp_releaseapplock @P1, 'Session'

EXEC sys.sp_getapplock @P24, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = 0;
SET @part = 0;
WHILE @part < CAST(@P1 AS bigint) BEGIN MERGE INTO [dbo].[item] WITH (HOLDLOCK) AS t USING (SELECT * FROM (SELECT p.*,
    ROW_NUMBER() OVER (PARTITION BY C0 ORDER BY SEQ) AS _TR_PLACE FROM (SELECT * FROM (SELECT CAST(C0 AS int) AS C0,
    CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE
    DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS
    COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS
    SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0 WHERE w0.PART = @part) AS p WHERE
    OP <> 'd') AS p) AS q WHERE _TR_PLACE = 1) AS s ON t.[id] = s.C0 WHEN NOT MATCHED THEN INSERT ([id], [v],
    _TR_DELETED, _TR_SEQ, _TR_SYNCED_AT) VALUES (s.C0, s.C1, CASE WHEN s.OP = 'd' THEN 1 ELSE 0 END, s.SEQ,
    SYSDATETIMEOFFSET());
SET @changed += @@ROWCOUNT;
SET @part += 1;
END;
SET @step = NULL;
SET @swap = 0;
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P2 AS bigint), STATE = @P3, UPDATED_AT = SYSDATETIMEOFFSET() WHERE TARGET
    = @P4 AND OWNER = @P5 AND VERSION = CAST(@P6 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date, 126) FROM
    sys.objects WHERE object_id = OBJECT_ID(@P7)) = @P8 AND (SELECT COUNT(*) FROM [dbo].[item] WHERE
    COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P9 AS int)) AND (_TR_SEQ = CAST(@P10 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P11 AS int)) AND (_TR_SEQ = CAST(@P12 AS bigint) OR _TR_SEQ IS NULL))) OR (([id] IN
    (CAST(@P13 AS int)) AND (_TR_SEQ = CAST(@P14 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P15 AS int)) AND
    (_TR_SEQ = CAST(@P16 AS bigint) OR _TR_SEQ IS NULL))))) > 0;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P17 AS bigint), STATE = @P18, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P19 AND OWNER = @P20 AND VERSION = CAST(@P21 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P22)) = @P23;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
BEGIN SET @overtaken = 1;
THROW 50000, 'overtaken', 1;
END;
END;
END;
SET @swap = NULL;
COMMIT;
SELECT NULL, @changed, @fell_back;
END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK;
SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE(), @step, @overtaken, @swap;
END CATCH;
EXEC sys.sp_releaseapplock @P24, 'Session'

EXEC sys.sp_getapplock @P3, 'Exclusive', 'Session', 0;
BEGIN TRY IF OBJECT_ID(@P1) IS NULL CREATE TABLE [TAILRACE].[PROGRESS] (TARGET nvarchar(450) COLLATE Latin1_General_BIN2
    NOT NULL, TARGET_SCHEMA nvarchar(128) NOT NULL, TARGET_TABLE nvarchar(128) NOT NULL, SOURCE_DATABASE nvarchar(256)
    COLLATE Latin1_General_BIN2 NOT NULL, SOURCE_SCHEMA nvarchar(128) NOT NULL, SOURCE_TABLE nvarchar(128) NOT NULL,
    PIPELINE nvarchar(256) NOT NULL, SINK nvarchar(256) NOT NULL, COMPLETE_THROUGH datetimeoffset(7) NULL, UPDATED_AT
    datetimeoffset(7) NOT NULL, PRIMARY KEY NONCLUSTERED (TARGET, SOURCE_DATABASE)) END TRY BEGIN CATCH IF
    OBJECT_ID(@P2) IS NULL CREATE TABLE [TAILRACE].[PROGRESS] (TARGET nvarchar(450) COLLATE Latin1_General_BIN2 NOT
    NULL, TARGET_SCHEMA nvarchar(128) NOT NULL, TARGET_TABLE nvarchar(128) NOT NULL, SOURCE_DATABASE nvarchar(256)
    COLLATE Latin1_General_BIN2 NOT NULL, SOURCE_SCHEMA nvarchar(128) NOT NULL, SOURCE_TABLE nvarchar(128) NOT NULL,
    PIPELINE nvarchar(256) NOT NULL, SINK nvarchar(256) NOT NULL, COMPLETE_THROUGH datetimeoffset(7) NULL, UPDATED_AT
    datetimeoffset(7) NOT NULL, PRIMARY KEY NONCLUSTERED (TARGET, SOURCE_DATABASE)) END CATCH;
EXEC sys.sp_releaseapplock @P3, 'Session'

EXEC sys.sp_getapplock @P10, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = 0;
MERGE INTO [TAILRACE].[PROGRESS] WITH (HOLDLOCK) AS t USING (SELECT TARGET, TARGET_SCHEMA, TARGET_TABLE,
    SOURCE_DATABASE, SOURCE_SCHEMA, SOURCE_TABLE, PIPELINE, SINK, CAST(NULLIF(THROUGH_TEXT, '') AS datetimeoffset(7)) AS
    COMPLETE_THROUGH, CLEARS FROM (VALUES (@P1, @P2, @P3, @P4, @P5, @P6, @P7, @P8, @P9, 0)) AS v (TARGET, TARGET_SCHEMA,
    TARGET_TABLE, SOURCE_DATABASE, SOURCE_SCHEMA, SOURCE_TABLE, PIPELINE, SINK, THROUGH_TEXT, CLEARS)) AS s ON t.TARGET
    = s.TARGET COLLATE Latin1_General_BIN2 WHEN MATCHED THEN UPDATE SET TARGET_SCHEMA = s.TARGET_SCHEMA, TARGET_TABLE =
    s.TARGET_TABLE, SOURCE_DATABASE = s.SOURCE_DATABASE, SOURCE_SCHEMA = s.SOURCE_SCHEMA, SOURCE_TABLE = s.SOURCE_TABLE,
    PIPELINE = s.PIPELINE, SINK = s.SINK, COMPLETE_THROUGH = CASE WHEN s.CLEARS = 1 THEN NULL WHEN s.COMPLETE_THROUGH IS
    NULL OR t.COMPLETE_THROUGH > s.COMPLETE_THROUGH THEN t.COMPLETE_THROUGH ELSE s.COMPLETE_THROUGH END, UPDATED_AT =
    SYSDATETIMEOFFSET() WHEN NOT MATCHED THEN INSERT (TARGET, TARGET_SCHEMA, TARGET_TABLE, SOURCE_DATABASE,
    SOURCE_SCHEMA, SOURCE_TABLE, PIPELINE, SINK, COMPLETE_THROUGH, UPDATED_AT) VALUES (s.TARGET, s.TARGET_SCHEMA,
    s.TARGET_TABLE, s.SOURCE_DATABASE, s.SOURCE_SCHEMA, s.SOURCE_TABLE, s.PIPELINE, s.SINK, s.COMPLETE_THROUGH,
    SYSDATETIMEOFFSET());
SET @changed += @@ROWCOUNT;
SET @step = NULL;
SET @swap = NULL;
COMMIT;
SELECT NULL, @changed, @fell_back;
END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK;
SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE(), @step, @overtaken, @swap;
END CATCH;
EXEC sys.sp_releaseapplock @P10, 'Session'

EXEC sys.sp_getapplock @P3, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = 0;
UPDATE [TAILRACE].[STATE] SET OWNER = @P1 WHERE TARGET IN (@P2);
SET @changed += @@ROWCOUNT;
SET @step = NULL;
SET @swap = NULL;
COMMIT;
SELECT NULL, @changed, @fell_back;
END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK;
SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE(), @step, @overtaken, @swap;
END CATCH;
EXEC sys.sp_releaseapplock @P3, 'Session'

EXEC sys.sp_getapplock @P9, 'Exclusive', 'Session', 0;
SELECT 1 WHERE NOT ((SELECT COUNT(*) FROM [dbo].[item] WHERE COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P1 AS
    int)) AND (_TR_SEQ = CAST(@P2 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P3 AS int)) AND (_TR_SEQ = CAST(@P4
    AS bigint) OR _TR_SEQ IS NULL))) OR (([id] IN (CAST(@P5 AS int)) AND (_TR_SEQ = CAST(@P6 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P7 AS int)) AND (_TR_SEQ = CAST(@P8 AS bigint) OR _TR_SEQ IS NULL))))) > 0);
EXEC sys.sp_releaseapplock @P9, 'Session'

EXEC sys.sp_getapplock @P1, 'Exclusive', 'Session', 0;
SELECT TOP 1 * FROM (SELECT s.SEQ, s.C0 AS C0 FROM (SELECT CAST(C0 AS int) AS C0, CAST(C1 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS
    varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL
    AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS
    datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS s JOIN [dbo].[item] AS t ON t.[id] = s.C0 WHERE s.OP
    = 'd' OR (((s.C0 <> t.[id] OR s.C0 IS NULL AND t.[id] IS NOT NULL OR s.C0 IS NOT NULL AND t.[id] IS NULL)) OR ((s.C1
    <> t.[v] OR s.C1 IS NULL AND t.[v] IS NOT NULL OR s.C1 IS NOT NULL AND t.[v] IS NULL) OR (CAST(s.C1 AS
    varbinary(max)) <> CAST(t.[v] AS varbinary(max)) OR CAST(s.C1 AS varbinary(max)) IS NULL AND CAST(t.[v] AS
    varbinary(max)) IS NOT NULL OR CAST(s.C1 AS varbinary(max)) IS NOT NULL AND CAST(t.[v] AS varbinary(max)) IS NULL)
    OR (DATALENGTH(s.C1) <> DATALENGTH(t.[v]) OR DATALENGTH(s.C1) IS NULL AND DATALENGTH(t.[v]) IS NOT NULL OR
    DATALENGTH(s.C1) IS NOT NULL AND DATALENGTH(t.[v]) IS NULL))) UNION ALL SELECT s.SEQ, s.C0 AS C0 FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(SEQ AS bigint) AS
    SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS
    datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL
    AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS s JOIN (SELECT
    * FROM (SELECT p.*, ROW_NUMBER() OVER (PARTITION BY C0 ORDER BY SEQ) AS _TR_PLACE FROM (SELECT * FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(SEQ AS bigint) AS
    SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS
    datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL
    AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS p WHERE OP <>
    'd') AS p) AS q WHERE _TR_PLACE = 1) AS f ON f.C0 = s.C0 WHERE s.SEQ > f.SEQ AND (s.OP = 'd' OR (((s.C0 <> f.C0 OR
    s.C0 IS NULL AND f.C0 IS NOT NULL OR s.C0 IS NOT NULL AND f.C0 IS NULL)) OR ((s.C1 <> f.C1 OR s.C1 IS NULL AND f.C1
    IS NOT NULL OR s.C1 IS NOT NULL AND f.C1 IS NULL) OR (CAST(s.C1 AS varbinary(max)) <> CAST(f.C1 AS varbinary(max))
    OR CAST(s.C1 AS varbinary(max)) IS NULL AND CAST(f.C1 AS varbinary(max)) IS NOT NULL OR CAST(s.C1 AS varbinary(max))
    IS NOT NULL AND CAST(f.C1 AS varbinary(max)) IS NULL) OR (DATALENGTH(s.C1) <> DATALENGTH(f.C1) OR DATALENGTH(s.C1)
    IS NULL AND DATALENGTH(f.C1) IS NOT NULL OR DATALENGTH(s.C1) IS NOT NULL AND DATALENGTH(f.C1) IS NULL)))) AND NOT
    EXISTS (SELECT 1 FROM [dbo].[item] AS t WHERE t.[id] = s.C0)) AS c ORDER BY SEQ;
EXEC sys.sp_releaseapplock @P1, 'Session'

EXEC sys.sp_getapplock @P32, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = 0;
IF NOT ((SELECT COUNT(*) FROM [dbo].[item] WHERE COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P1 AS int)) AND
    (_TR_SEQ = CAST(@P2 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P3 AS int)) AND (_TR_SEQ = CAST(@P4 AS
    bigint) OR _TR_SEQ IS NULL))) OR (([id] IN (CAST(@P5 AS int)) AND (_TR_SEQ = CAST(@P6 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P7 AS int)) AND (_TR_SEQ = CAST(@P8 AS bigint) OR _TR_SEQ IS NULL))))) > 0) BEGIN SET
    @overtaken = 1;
THROW 50000, 'overtaken', 1;
END;
SET @step = 1;
SET @part = 0;
WHILE @part < CAST(@P9 AS bigint) BEGIN MERGE INTO [dbo].[item] WITH (HOLDLOCK) AS t USING (SELECT * FROM (SELECT p.*,
    ROW_NUMBER() OVER (PARTITION BY C0 ORDER BY SEQ) AS _TR_PLACE FROM (SELECT * FROM (SELECT CAST(C0 AS int) AS C0,
    CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE
    DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS
    COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS
    SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0 WHERE w0.PART = @part) AS p WHERE
    OP <> 'd') AS p) AS q WHERE _TR_PLACE = 1) AS s ON t.[id] = s.C0 WHEN NOT MATCHED THEN INSERT ([id], [v],
    _TR_DELETED, _TR_SEQ, _TR_SYNCED_AT) VALUES (s.C0, s.C1, CASE WHEN s.OP = 'd' THEN 1 ELSE 0 END, s.SEQ,
    SYSDATETIMEOFFSET());
SET @changed += @@ROWCOUNT;
SET @part += 1;
END;
SET @step = NULL;
SET @swap = 0;
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P10 AS bigint), STATE = @P11, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P12 AND OWNER = @P13 AND VERSION = CAST(@P14 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P15)) = @P16 AND (SELECT COUNT(*) FROM [dbo].[item] WHERE
    COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P17 AS int)) AND (_TR_SEQ = CAST(@P18 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P19 AS int)) AND (_TR_SEQ = CAST(@P20 AS bigint) OR _TR_SEQ IS NULL))) OR (([id] IN
    (CAST(@P21 AS int)) AND (_TR_SEQ = CAST(@P22 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P23 AS int)) AND
    (_TR_SEQ = CAST(@P24 AS bigint) OR _TR_SEQ IS NULL))))) > 0;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P25 AS bigint), STATE = @P26, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P27 AND OWNER = @P28 AND VERSION = CAST(@P29 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P30)) = @P31;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
BEGIN SET @overtaken = 1;
THROW 50000, 'overtaken', 1;
END;
END;
END;
SET @swap = NULL;
COMMIT;
SELECT NULL, @changed, @fell_back;
END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK;
SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE(), @step, @overtaken, @swap;
END CATCH;
EXEC sys.sp_releaseapplock @P32, 'Session'

EXEC sys.sp_getapplock @P6, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = NULL;
SET @swap = 0;
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P1 AS bigint), STATE = @P2, UPDATED_AT = SYSDATETIMEOFFSET() WHERE TARGET
    = @P3 AND OWNER = @P4 AND VERSION = CAST(@P5 AS bigint);
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
BEGIN SET @overtaken = 1;
THROW 50000, 'overtaken', 1;
END;
END;
SET @swap = NULL;
COMMIT;
SELECT NULL, @changed, @fell_back;
END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK;
SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE(), @step, @overtaken, @swap;
END CATCH;
EXEC sys.sp_releaseapplock @P6, 'Session'

EXEC sys.sp_getapplock @P1, 'Exclusive', 'Session', 0;
ALTER TABLE [dbo].[item] ADD [note] nvarchar(20) NULL;
EXEC sys.sp_releaseapplock @P1, 'Session'

CREATE TABLE #tailrace_batch0 (C0 bigint NULL, C1 nvarchar(9) NULL, C2 nvarchar(20) NULL, SEQ bigint NULL, OP
    varchar(48) COLLATE Latin1_General_BIN2 NULL, HAS_VALUES bit NULL, PART bigint NULL, PLACE bigint NULL);
CREATE UNIQUE CLUSTERED INDEX parts ON #tailrace_batch0 (PART, PLACE);

INSERT BULK #tailrace_batch0 ([C0] bigint, [C1] nvarchar(18), [C2] nvarchar(40), [SEQ] bigint, [OP] varchar(48),
    [HAS_VALUES] bit, [PART] bigint, [PLACE] bigint)

EXEC sys.sp_getapplock @P1, 'Exclusive', 'Session', 0;
SELECT COUNT(*) FROM (SELECT s.SEQ, s.C0 AS C0 FROM (SELECT CAST(C0 AS int) AS C0, CAST(C1 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(C2 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(20)) AS
    C2, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS
    HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS
    bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM
    #tailrace_batch0 AS w0) AS s JOIN [dbo].[item] AS t ON t.[id] = s.C0 WHERE s.OP = 'd' OR (((s.C0 <> t.[id] OR s.C0
    IS NULL AND t.[id] IS NOT NULL OR s.C0 IS NOT NULL AND t.[id] IS NULL)) OR (((s.C1 <> t.[v] OR s.C1 IS NULL AND
    t.[v] IS NOT NULL OR s.C1 IS NOT NULL AND t.[v] IS NULL) OR (CAST(s.C1 AS varbinary(max)) <> CAST(t.[v] AS
    varbinary(max)) OR CAST(s.C1 AS varbinary(max)) IS NULL AND CAST(t.[v] AS varbinary(max)) IS NOT NULL OR CAST(s.C1
    AS varbinary(max)) IS NOT NULL AND CAST(t.[v] AS varbinary(max)) IS NULL) OR (DATALENGTH(s.C1) <> DATALENGTH(t.[v])
    OR DATALENGTH(s.C1) IS NULL AND DATALENGTH(t.[v]) IS NOT NULL OR DATALENGTH(s.C1) IS NOT NULL AND DATALENGTH(t.[v])
    IS NULL)) OR ((s.C2 <> t.[note] OR s.C2 IS NULL AND t.[note] IS NOT NULL OR s.C2 IS NOT NULL AND t.[note] IS NULL)
    OR (CAST(s.C2 AS varbinary(max)) <> CAST(t.[note] AS varbinary(max)) OR CAST(s.C2 AS varbinary(max)) IS NULL AND
    CAST(t.[note] AS varbinary(max)) IS NOT NULL OR CAST(s.C2 AS varbinary(max)) IS NOT NULL AND CAST(t.[note] AS
    varbinary(max)) IS NULL) OR (DATALENGTH(s.C2) <> DATALENGTH(t.[note]) OR DATALENGTH(s.C2) IS NULL AND
    DATALENGTH(t.[note]) IS NOT NULL OR DATALENGTH(s.C2) IS NOT NULL AND DATALENGTH(t.[note]) IS NULL)))) UNION ALL
    SELECT s.SEQ, s.C0 AS C0 FROM (SELECT CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    varchar(9)) AS C1, CAST(C2 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(20)) AS C2, CAST(SEQ AS bigint) AS SEQ,
    CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS
    datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL
    AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS s JOIN (SELECT
    * FROM (SELECT p.*, ROW_NUMBER() OVER (PARTITION BY C0 ORDER BY SEQ) AS _TR_PLACE FROM (SELECT * FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(C2 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS nvarchar(20)) AS C2, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS
    varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL
    AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS
    datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS p WHERE OP <> 'd') AS p) AS q WHERE _TR_PLACE = 1) AS
    f ON f.C0 = s.C0 WHERE s.SEQ > f.SEQ AND (s.OP = 'd' OR (((s.C0 <> f.C0 OR s.C0 IS NULL AND f.C0 IS NOT NULL OR s.C0
    IS NOT NULL AND f.C0 IS NULL)) OR (((s.C1 <> f.C1 OR s.C1 IS NULL AND f.C1 IS NOT NULL OR s.C1 IS NOT NULL AND f.C1
    IS NULL) OR (CAST(s.C1 AS varbinary(max)) <> CAST(f.C1 AS varbinary(max)) OR CAST(s.C1 AS varbinary(max)) IS NULL
    AND CAST(f.C1 AS varbinary(max)) IS NOT NULL OR CAST(s.C1 AS varbinary(max)) IS NOT NULL AND CAST(f.C1 AS
    varbinary(max)) IS NULL) OR (DATALENGTH(s.C1) <> DATALENGTH(f.C1) OR DATALENGTH(s.C1) IS NULL AND DATALENGTH(f.C1)
    IS NOT NULL OR DATALENGTH(s.C1) IS NOT NULL AND DATALENGTH(f.C1) IS NULL)) OR ((s.C2 <> f.C2 OR s.C2 IS NULL AND
    f.C2 IS NOT NULL OR s.C2 IS NOT NULL AND f.C2 IS NULL) OR (CAST(s.C2 AS varbinary(max)) <> CAST(f.C2 AS
    varbinary(max)) OR CAST(s.C2 AS varbinary(max)) IS NULL AND CAST(f.C2 AS varbinary(max)) IS NOT NULL OR CAST(s.C2 AS
    varbinary(max)) IS NOT NULL AND CAST(f.C2 AS varbinary(max)) IS NULL) OR (DATALENGTH(s.C2) <> DATALENGTH(f.C2) OR
    DATALENGTH(s.C2) IS NULL AND DATALENGTH(f.C2) IS NOT NULL OR DATALENGTH(s.C2) IS NOT NULL AND DATALENGTH(f.C2) IS
    NULL))))) AND NOT EXISTS (SELECT 1 FROM [dbo].[item] AS t WHERE t.[id] = s.C0)) AS c;
EXEC sys.sp_releaseapplock @P1, 'Session'

EXEC sys.sp_getapplock @P1, 'Exclusive', 'Session', 0;
SELECT TOP 1 * FROM (SELECT s.SEQ, s.C0 AS C0 FROM (SELECT CAST(C0 AS int) AS C0, CAST(C1 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(C2 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(20)) AS
    C2, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS
    HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS
    bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM
    #tailrace_batch0 AS w0) AS s JOIN [dbo].[item] AS t ON t.[id] = s.C0 WHERE s.OP = 'd' OR (((s.C0 <> t.[id] OR s.C0
    IS NULL AND t.[id] IS NOT NULL OR s.C0 IS NOT NULL AND t.[id] IS NULL)) OR (((s.C1 <> t.[v] OR s.C1 IS NULL AND
    t.[v] IS NOT NULL OR s.C1 IS NOT NULL AND t.[v] IS NULL) OR (CAST(s.C1 AS varbinary(max)) <> CAST(t.[v] AS
    varbinary(max)) OR CAST(s.C1 AS varbinary(max)) IS NULL AND CAST(t.[v] AS varbinary(max)) IS NOT NULL OR CAST(s.C1
    AS varbinary(max)) IS NOT NULL AND CAST(t.[v] AS varbinary(max)) IS NULL) OR (DATALENGTH(s.C1) <> DATALENGTH(t.[v])
    OR DATALENGTH(s.C1) IS NULL AND DATALENGTH(t.[v]) IS NOT NULL OR DATALENGTH(s.C1) IS NOT NULL AND DATALENGTH(t.[v])
    IS NULL)) OR ((s.C2 <> t.[note] OR s.C2 IS NULL AND t.[note] IS NOT NULL OR s.C2 IS NOT NULL AND t.[note] IS NULL)
    OR (CAST(s.C2 AS varbinary(max)) <> CAST(t.[note] AS varbinary(max)) OR CAST(s.C2 AS varbinary(max)) IS NULL AND
    CAST(t.[note] AS varbinary(max)) IS NOT NULL OR CAST(s.C2 AS varbinary(max)) IS NOT NULL AND CAST(t.[note] AS
    varbinary(max)) IS NULL) OR (DATALENGTH(s.C2) <> DATALENGTH(t.[note]) OR DATALENGTH(s.C2) IS NULL AND
    DATALENGTH(t.[note]) IS NOT NULL OR DATALENGTH(s.C2) IS NOT NULL AND DATALENGTH(t.[note]) IS NULL)))) UNION ALL
    SELECT s.SEQ, s.C0 AS C0 FROM (SELECT CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    varchar(9)) AS C1, CAST(C2 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(20)) AS C2, CAST(SEQ AS bigint) AS SEQ,
    CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS
    datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL
    AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS s JOIN (SELECT
    * FROM (SELECT p.*, ROW_NUMBER() OVER (PARTITION BY C0 ORDER BY SEQ) AS _TR_PLACE FROM (SELECT * FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(C2 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS nvarchar(20)) AS C2, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS
    varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL
    AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS
    datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0) AS p WHERE OP <> 'd') AS p) AS q WHERE _TR_PLACE = 1) AS
    f ON f.C0 = s.C0 WHERE s.SEQ > f.SEQ AND (s.OP = 'd' OR (((s.C0 <> f.C0 OR s.C0 IS NULL AND f.C0 IS NOT NULL OR s.C0
    IS NOT NULL AND f.C0 IS NULL)) OR (((s.C1 <> f.C1 OR s.C1 IS NULL AND f.C1 IS NOT NULL OR s.C1 IS NOT NULL AND f.C1
    IS NULL) OR (CAST(s.C1 AS varbinary(max)) <> CAST(f.C1 AS varbinary(max)) OR CAST(s.C1 AS varbinary(max)) IS NULL
    AND CAST(f.C1 AS varbinary(max)) IS NOT NULL OR CAST(s.C1 AS varbinary(max)) IS NOT NULL AND CAST(f.C1 AS
    varbinary(max)) IS NULL) OR (DATALENGTH(s.C1) <> DATALENGTH(f.C1) OR DATALENGTH(s.C1) IS NULL AND DATALENGTH(f.C1)
    IS NOT NULL OR DATALENGTH(s.C1) IS NOT NULL AND DATALENGTH(f.C1) IS NULL)) OR ((s.C2 <> f.C2 OR s.C2 IS NULL AND
    f.C2 IS NOT NULL OR s.C2 IS NOT NULL AND f.C2 IS NULL) OR (CAST(s.C2 AS varbinary(max)) <> CAST(f.C2 AS
    varbinary(max)) OR CAST(s.C2 AS varbinary(max)) IS NULL AND CAST(f.C2 AS varbinary(max)) IS NOT NULL OR CAST(s.C2 AS
    varbinary(max)) IS NOT NULL AND CAST(f.C2 AS varbinary(max)) IS NULL) OR (DATALENGTH(s.C2) <> DATALENGTH(f.C2) OR
    DATALENGTH(s.C2) IS NULL AND DATALENGTH(f.C2) IS NOT NULL OR DATALENGTH(s.C2) IS NOT NULL AND DATALENGTH(f.C2) IS
    NULL))))) AND NOT EXISTS (SELECT 1 FROM [dbo].[item] AS t WHERE t.[id] = s.C0)) AS c ORDER BY SEQ;
EXEC sys.sp_releaseapplock @P1, 'Session'

EXEC sys.sp_getapplock @P32, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = 0;
IF NOT ((SELECT COUNT(*) FROM [dbo].[item] WHERE COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P1 AS int)) AND
    (_TR_SEQ = CAST(@P2 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P3 AS int)) AND (_TR_SEQ = CAST(@P4 AS
    bigint) OR _TR_SEQ IS NULL))) OR (([id] IN (CAST(@P5 AS int)) AND (_TR_SEQ = CAST(@P6 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P7 AS int)) AND (_TR_SEQ = CAST(@P8 AS bigint) OR _TR_SEQ IS NULL))))) > 0) BEGIN SET
    @overtaken = 1;
THROW 50000, 'overtaken', 1;
END;
SET @step = 1;
SET @part = 0;
WHILE @part < CAST(@P9 AS bigint) BEGIN MERGE INTO [dbo].[item] WITH (HOLDLOCK) AS t USING (SELECT * FROM (SELECT p.*,
    ROW_NUMBER() OVER (PARTITION BY C0 ORDER BY SEQ) AS _TR_PLACE FROM (SELECT * FROM (SELECT CAST(C0 AS int) AS C0,
    CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(C2 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    nvarchar(20)) AS C2, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP,
    CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(NULL AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS
    CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS
    SWEPT_AT FROM #tailrace_batch0 AS w0 WHERE w0.PART = @part) AS p WHERE OP <> 'd') AS p) AS q WHERE _TR_PLACE = 1) AS
    s ON t.[id] = s.C0 WHEN NOT MATCHED THEN INSERT ([id], [v], [note], _TR_DELETED, _TR_SEQ, _TR_SYNCED_AT) VALUES
    (s.C0, s.C1, s.C2, CASE WHEN s.OP = 'd' THEN 1 ELSE 0 END, s.SEQ, SYSDATETIMEOFFSET());
SET @changed += @@ROWCOUNT;
SET @part += 1;
END;
SET @step = NULL;
SET @swap = 0;
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P10 AS bigint), STATE = @P11, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P12 AND OWNER = @P13 AND VERSION = CAST(@P14 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P15)) = @P16 AND (SELECT COUNT(*) FROM [dbo].[item] WHERE
    COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P17 AS int)) AND (_TR_SEQ = CAST(@P18 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P19 AS int)) AND (_TR_SEQ = CAST(@P20 AS bigint) OR _TR_SEQ IS NULL))) OR (([id] IN
    (CAST(@P21 AS int)) AND (_TR_SEQ = CAST(@P22 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P23 AS int)) AND
    (_TR_SEQ = CAST(@P24 AS bigint) OR _TR_SEQ IS NULL))))) > 0;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P25 AS bigint), STATE = @P26, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P27 AND OWNER = @P28 AND VERSION = CAST(@P29 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P30)) = @P31;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
BEGIN SET @overtaken = 1;
THROW 50000, 'overtaken', 1;
END;
END;
END;
SET @swap = NULL;
COMMIT;
SELECT NULL, @changed, @fell_back;
END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK;
SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE(), @step, @overtaken, @swap;
END CATCH;
EXEC sys.sp_releaseapplock @P32, 'Session'

EXEC sys.sp_getapplock @P1, 'Exclusive', 'Session', 0;
SELECT MAX(_TR_SEQ) FROM [dbo].[item] WHERE COALESCE(_TR_DELETED, 0) = 0;
EXEC sys.sp_releaseapplock @P1, 'Session'

EXEC sys.sp_getapplock @P15, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = NULL;
SET @swap = 0;
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P1 AS bigint), STATE = @P2, UPDATED_AT = SYSDATETIMEOFFSET() WHERE TARGET
    = @P3 AND OWNER = @P4 AND VERSION = CAST(@P5 AS bigint) AND (SELECT COUNT(*) FROM [dbo].[item] WHERE
    COALESCE(_TR_DELETED, 0) = 0 AND (((_TR_SEQ = CAST(@P6 AS bigint)) OR (_TR_SEQ = CAST(@P7 AS bigint))) OR ((_TR_SEQ
    = CAST(@P8 AS bigint)) OR (_TR_SEQ = CAST(@P9 AS bigint))))) > 0;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P10 AS bigint), STATE = @P11, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P12 AND OWNER = @P13 AND VERSION = CAST(@P14 AS bigint);
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
BEGIN SET @overtaken = 1;
THROW 50000, 'overtaken', 1;
END;
END;
END;
SET @swap = NULL;
COMMIT;
SELECT NULL, @changed, @fell_back;
END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK;
SELECT ERROR_NUMBER(), ERROR_SEVERITY(), ERROR_MESSAGE(), @step, @overtaken, @swap;
END CATCH;
EXEC sys.sp_releaseapplock @P15, 'Session'
