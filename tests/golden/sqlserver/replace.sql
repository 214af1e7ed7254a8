/* Loads with mode = 'full_refresh' and write = 'replace', of a table with the columns id int PRIMARY KEY, v varchar(9).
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

EXEC sys.sp_getapplock @P2, 'Exclusive', 'Session', 0;
SELECT (SELECT CONVERT(nvarchar(30), modify_date, 126) FROM sys.objects WHERE object_id = OBJECT_ID(@P1));
EXEC sys.sp_releaseapplock @P2, 'Session'

CREATE TABLE #tailrace_batch0 (C0 bigint NULL, C1 nvarchar(9) NULL, SEQ bigint NULL, OP varchar(48) COLLATE
    Latin1_General_BIN2 NULL, HAS_VALUES bit NULL, PART bigint NULL, PLACE bigint NULL);
CREATE UNIQUE CLUSTERED INDEX parts ON #tailrace_batch0 (PART, PLACE);

SELECT TOP 0 * FROM #tailrace_batch0

INSERT BULK #tailrace_batch0 ([C0] bigint, [C1] nvarchar(18), [SEQ] bigint, [OP] varchar(48), [HAS_VALUES] bit, [PART]
    bigint, [PLACE] bigint)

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

EXEC sys.sp_getapplock @P5, 'Exclusive', 'Session', 0;
SELECT 1 WHERE NOT ((SELECT COUNT(*) FROM [dbo].[item] WHERE COALESCE(_TR_DELETED, 0) = 0 AND (((_TR_SEQ = CAST(@P1 AS
    bigint)) OR (_TR_SEQ = CAST(@P2 AS bigint))) OR ((_TR_SEQ = CAST(@P3 AS bigint)) OR (_TR_SEQ = CAST(@P4 AS
    bigint))))) > 0);
EXEC sys.sp_releaseapplock @P5, 'Session'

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
