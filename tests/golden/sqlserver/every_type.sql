/* Loads with write = 'merge', of a table with the columns id int PRIMARY KEY, v varchar(9), c_bit bit, c_tinyint
    tinyint, c_smallint smallint, c_bigint bigint, c_real real, c_float float, c_decimal decimal(12,3), c_fraction
    numeric(38,38), c_money money, c_smallmoney smallmoney, c_char char(4), c_varchar_max varchar(max), c_nchar
    nchar(4), c_nvarchar nvarchar(40), c_nvarchar_max nvarchar(max), c_text text, c_ntext ntext, c_xml xml, c_binary
    binary(4), c_varbinary varbinary(40), c_varbinary_max varbinary(max), c_image image, c_rowversion rowversion, c_guid
    uniqueidentifier, c_date date, c_time3 time(3), c_time7 time(7), c_smalldatetime smalldatetime, c_datetime datetime,
    c_datetime2_3 datetime2(3), c_datetime2_7 datetime2(7), c_datetimeoffset datetimeoffset(7), c_hierarchyid
    hierarchyid, c_geography geography, c_geometry geometry, c_variant sql_variant. */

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
BEGIN TRY IF OBJECT_ID(@P1) IS NULL CREATE TABLE [dbo].[item] ([id] int, [v] varchar(9), [c_bit] bit, [c_tinyint]
    tinyint, [c_smallint] smallint, [c_bigint] bigint, [c_real] real, [c_float] float, [c_decimal] decimal(12,3),
    [c_fraction] numeric(38,38), [c_money] money, [c_smallmoney] smallmoney, [c_char] char(4), [c_varchar_max]
    varchar(max), [c_nchar] nchar(4), [c_nvarchar] nvarchar(40), [c_nvarchar_max] nvarchar(max), [c_text] text,
    [c_ntext] ntext, [c_xml] xml, [c_binary] binary(4), [c_varbinary] varbinary(40), [c_varbinary_max] varbinary(max),
    [c_image] image, [c_rowversion] binary(8), [c_guid] uniqueidentifier, [c_date] date, [c_time3] time(3), [c_time7]
    time(7), [c_smalldatetime] smalldatetime, [c_datetime] datetime, [c_datetime2_3] datetime2(3), [c_datetime2_7]
    datetime2(7), [c_datetimeoffset] datetimeoffset(7), [c_hierarchyid] hierarchyid, [c_geography] geography,
    [c_geometry] geometry, [c_variant] nvarchar(max), [_TR_DELETED] bit, [_TR_SEQ] bigint, [_TR_SYNCED_AT]
    datetimeoffset(7), [_TR_COMMITTED_AT] datetimeoffset(7)) END TRY BEGIN CATCH IF OBJECT_ID(@P2) IS NULL CREATE TABLE
    [dbo].[item] ([id] int, [v] varchar(9), [c_bit] bit, [c_tinyint] tinyint, [c_smallint] smallint, [c_bigint] bigint,
    [c_real] real, [c_float] float, [c_decimal] decimal(12,3), [c_fraction] numeric(38,38), [c_money] money,
    [c_smallmoney] smallmoney, [c_char] char(4), [c_varchar_max] varchar(max), [c_nchar] nchar(4), [c_nvarchar]
    nvarchar(40), [c_nvarchar_max] nvarchar(max), [c_text] text, [c_ntext] ntext, [c_xml] xml, [c_binary] binary(4),
    [c_varbinary] varbinary(40), [c_varbinary_max] varbinary(max), [c_image] image, [c_rowversion] binary(8), [c_guid]
    uniqueidentifier, [c_date] date, [c_time3] time(3), [c_time7] time(7), [c_smalldatetime] smalldatetime, [c_datetime]
    datetime, [c_datetime2_3] datetime2(3), [c_datetime2_7] datetime2(7), [c_datetimeoffset] datetimeoffset(7),
    [c_hierarchyid] hierarchyid, [c_geography] geography, [c_geometry] geometry, [c_variant] nvarchar(max),
    [_TR_DELETED] bit, [_TR_SEQ] bigint, [_TR_SYNCED_AT] datetimeoffset(7), [_TR_COMMITTED_AT] datetimeoffset(7)) END
    CATCH;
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

CREATE TABLE #tailrace_batch0 (C0 bigint NULL, C1 nvarchar(9) NULL, C2 bit NULL, C3 bigint NULL, C4 bigint NULL, C5
    bigint NULL, C6 float NULL, C7 float NULL, C8 bigint NULL, C9 varchar(48) COLLATE Latin1_General_BIN2 NULL, C10
    bigint NULL, C11 bigint NULL, C12 nvarchar(4) NULL, C13 nvarchar(2000) NULL, C14 nvarchar(4) NULL, C15 nvarchar(40)
    NULL, C16 nvarchar(2000) NULL, C17 nvarchar(2000) NULL, C18 nvarchar(2000) NULL, C19 nvarchar(2000) NULL, C20
    varbinary(4) NULL, C21 varbinary(40) NULL, C22 varbinary(8000) NULL, C23 varbinary(8000) NULL, C24 varbinary(8)
    NULL, C25 varchar(48) COLLATE Latin1_General_BIN2 NULL, C26 bigint NULL, C27 varchar(48) COLLATE Latin1_General_BIN2
    NULL, C28 varchar(48) COLLATE Latin1_General_BIN2 NULL, C29 varchar(48) COLLATE Latin1_General_BIN2 NULL, C30
    varchar(48) COLLATE Latin1_General_BIN2 NULL, C31 varchar(48) COLLATE Latin1_General_BIN2 NULL, C32 varchar(48)
    COLLATE Latin1_General_BIN2 NULL, C33 varchar(48) COLLATE Latin1_General_BIN2 NULL, C34 nvarchar(2000) NULL, C35
    nvarchar(2000) NULL, C36 nvarchar(2000) NULL, C37 nvarchar(2000) NULL, SEQ bigint NULL, OP varchar(48) COLLATE
    Latin1_General_BIN2 NULL, HAS_VALUES bit NULL, COMMITTED_AT varchar(48) COLLATE Latin1_General_BIN2 NULL, PART
    bigint NULL, PLACE bigint NULL);
CREATE UNIQUE CLUSTERED INDEX parts ON #tailrace_batch0 (PART, PLACE);

SELECT TOP 0 * FROM #tailrace_batch0

INSERT BULK #tailrace_batch0 ([C0] bigint, [C1] nvarchar(18), [C2] bit, [C3] bigint, [C4] bigint, [C5] bigint, [C6]
    float, [C7] float, [C8] bigint, [C9] varchar(48), [C10] bigint, [C11] bigint, [C12] nvarchar(8), [C13]
    nvarchar(4000), [C14] nvarchar(8), [C15] nvarchar(80), [C16] nvarchar(4000), [C17] nvarchar(4000), [C18]
    nvarchar(4000), [C19] nvarchar(4000), [C20] varbinary(4), [C21] varbinary(40), [C22] varbinary(8000), [C23]
    varbinary(8000), [C24] varbinary(8), [C25] varchar(48), [C26] bigint, [C27] varchar(48), [C28] varchar(48), [C29]
    varchar(48), [C30] varchar(48), [C31] varchar(48), [C32] varchar(48), [C33] varchar(48), [C34] nvarchar(4000), [C35]
    nvarchar(4000), [C36] nvarchar(4000), [C37] nvarchar(4000), [SEQ] bigint, [OP] varchar(48), [HAS_VALUES] bit,
    [COMMITTED_AT] varchar(48), [PART] bigint, [PLACE] bigint)

EXEC sys.sp_getapplock @P35, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = 0;
SET @part = 0;
WHILE @part < CAST(@P1 AS bigint) BEGIN MERGE INTO [dbo].[item] WITH (HOLDLOCK) AS t USING (SELECT * FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(C2 AS bit) AS C2,
    CAST(C3 AS tinyint) AS C3, CAST(C4 AS smallint) AS C4, CAST(C5 AS bigint) AS C5, CAST(C6 AS real) AS C6, CAST(C7 AS
    float) AS C7, CAST(C8 * 0.001 AS decimal(12,3)) AS C8, CAST(C9 AS numeric(38,38)) AS C9, CAST(C10 * 0.0001 AS money)
    AS C10, CAST(C11 * 0.0001 AS smallmoney) AS C11, CAST(C12 COLLATE SQL_Latin1_General_CP1_CI_AS AS char(4)) AS C12,
    CAST(C13 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(max)) AS C13, CAST(C14 COLLATE SQL_Latin1_General_CP1_CI_AS
    AS nchar(4)) AS C14, CAST(C15 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(40)) AS C15, CAST(C16 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS nvarchar(max)) AS C16, CAST(C17 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    varchar(max)) AS C17, CAST(C18 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(max)) AS C18, CAST(C19 COLLATE
    DATABASE_DEFAULT AS nvarchar(max)) AS C19, CAST(C20 AS binary(4)) AS C20, CAST(C21 AS varbinary(40)) AS C21,
    CAST(C22 AS varbinary(max)) AS C22, CAST(C23 AS varbinary(max)) AS C23, CAST(C24 AS binary(8)) AS C24, CAST(C25 AS
    uniqueidentifier) AS C25, CAST(DATEADD(DAY, CAST(C26 AS int), CAST('19700101' AS date)) AS date) AS C26, CAST(C27 AS
    time(3)) AS C27, CAST(C28 AS time(7)) AS C28, CAST(CAST(C29 AS datetime2(7)) AS smalldatetime) AS C29, CAST(CAST(C30
    AS datetime2(7)) AS datetime) AS C30, CAST(C31 AS datetime2(3)) AS C31, CAST(C32 AS datetime2(7)) AS C32, CAST(C33
    AS datetimeoffset(7)) AS C33, CAST(C34 AS hierarchyid) AS C34, CAST(C35 COLLATE DATABASE_DEFAULT AS nvarchar(max))
    AS C35, CAST(C36 COLLATE DATABASE_DEFAULT AS nvarchar(max)) AS C36, CAST(C37 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    nvarchar(max)) AS C37, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP,
    CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(COMMITTED_AT AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint)
    AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7))
    AS SWEPT_AT FROM #tailrace_batch0 AS w0 WHERE w0.PART = @part) AS p) AS s ON t.[id] = s.C0 WHEN MATCHED AND s.SEQ >=
    COALESCE(t._TR_SEQ, 0) THEN UPDATE SET [id] = CASE WHEN s.HAS_VALUES = 1 THEN s.C0 ELSE t.[id] END, [v] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C1 ELSE t.[v] END, [c_bit] = CASE WHEN s.HAS_VALUES = 1 THEN s.C2 ELSE t.[c_bit] END,
    [c_tinyint] = CASE WHEN s.HAS_VALUES = 1 THEN s.C3 ELSE t.[c_tinyint] END, [c_smallint] = CASE WHEN s.HAS_VALUES = 1
    THEN s.C4 ELSE t.[c_smallint] END, [c_bigint] = CASE WHEN s.HAS_VALUES = 1 THEN s.C5 ELSE t.[c_bigint] END, [c_real]
    = CASE WHEN s.HAS_VALUES = 1 THEN s.C6 ELSE t.[c_real] END, [c_float] = CASE WHEN s.HAS_VALUES = 1 THEN s.C7 ELSE
    t.[c_float] END, [c_decimal] = CASE WHEN s.HAS_VALUES = 1 THEN s.C8 ELSE t.[c_decimal] END, [c_fraction] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C9 ELSE t.[c_fraction] END, [c_money] = CASE WHEN s.HAS_VALUES = 1 THEN s.C10 ELSE
    t.[c_money] END, [c_smallmoney] = CASE WHEN s.HAS_VALUES = 1 THEN s.C11 ELSE t.[c_smallmoney] END, [c_char] = CASE
    WHEN s.HAS_VALUES = 1 THEN s.C12 ELSE t.[c_char] END, [c_varchar_max] = CASE WHEN s.HAS_VALUES = 1 THEN s.C13 ELSE
    t.[c_varchar_max] END, [c_nchar] = CASE WHEN s.HAS_VALUES = 1 THEN s.C14 ELSE t.[c_nchar] END, [c_nvarchar] = CASE
    WHEN s.HAS_VALUES = 1 THEN s.C15 ELSE t.[c_nvarchar] END, [c_nvarchar_max] = CASE WHEN s.HAS_VALUES = 1 THEN s.C16
    ELSE t.[c_nvarchar_max] END, [c_text] = CASE WHEN s.HAS_VALUES = 1 THEN CAST(s.C17 AS text) ELSE t.[c_text] END,
    [c_ntext] = CASE WHEN s.HAS_VALUES = 1 THEN CAST(s.C18 AS ntext) ELSE t.[c_ntext] END, [c_xml] = CASE WHEN
    s.HAS_VALUES = 1 THEN CAST(s.C19 AS xml) ELSE t.[c_xml] END, [c_binary] = CASE WHEN s.HAS_VALUES = 1 THEN s.C20 ELSE
    t.[c_binary] END, [c_varbinary] = CASE WHEN s.HAS_VALUES = 1 THEN s.C21 ELSE t.[c_varbinary] END, [c_varbinary_max]
    = CASE WHEN s.HAS_VALUES = 1 THEN s.C22 ELSE t.[c_varbinary_max] END, [c_image] = CASE WHEN s.HAS_VALUES = 1 THEN
    CAST(s.C23 AS image) ELSE t.[c_image] END, [c_rowversion] = CASE WHEN s.HAS_VALUES = 1 THEN s.C24 ELSE
    t.[c_rowversion] END, [c_guid] = CASE WHEN s.HAS_VALUES = 1 THEN s.C25 ELSE t.[c_guid] END, [c_date] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C26 ELSE t.[c_date] END, [c_time3] = CASE WHEN s.HAS_VALUES = 1 THEN s.C27 ELSE t.[c_time3]
    END, [c_time7] = CASE WHEN s.HAS_VALUES = 1 THEN s.C28 ELSE t.[c_time7] END, [c_smalldatetime] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C29 ELSE t.[c_smalldatetime] END, [c_datetime] = CASE WHEN s.HAS_VALUES = 1 THEN s.C30 ELSE
    t.[c_datetime] END, [c_datetime2_3] = CASE WHEN s.HAS_VALUES = 1 THEN s.C31 ELSE t.[c_datetime2_3] END,
    [c_datetime2_7] = CASE WHEN s.HAS_VALUES = 1 THEN s.C32 ELSE t.[c_datetime2_7] END, [c_datetimeoffset] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C33 ELSE t.[c_datetimeoffset] END, [c_hierarchyid] = CASE WHEN s.HAS_VALUES = 1 THEN s.C34
    ELSE t.[c_hierarchyid] END, [c_geography] = CASE WHEN s.HAS_VALUES = 1 THEN CASE WHEN s.C35 IS NOT NULL THEN
    geography::STGeomFromText(SUBSTRING(s.C35, CHARINDEX(@P2, s.C35) + 1, 2147483647), CAST(SUBSTRING(s.C35, 6,
    CHARINDEX(@P3, s.C35) - 6) AS int)) END ELSE t.[c_geography] END, [c_geometry] = CASE WHEN s.HAS_VALUES = 1 THEN
    CASE WHEN s.C36 IS NOT NULL THEN geometry::STGeomFromText(SUBSTRING(s.C36, CHARINDEX(@P4, s.C36) + 1, 2147483647),
    CAST(SUBSTRING(s.C36, 6, CHARINDEX(@P5, s.C36) - 6) AS int)) END ELSE t.[c_geometry] END, [c_variant] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C37 ELSE t.[c_variant] END, _TR_DELETED = CASE WHEN s.OP = 'd' THEN 1 ELSE 0 END, _TR_SEQ =
    s.SEQ, _TR_SYNCED_AT = SYSDATETIMEOFFSET(), _TR_COMMITTED_AT = s.COMMITTED_AT WHEN NOT MATCHED AND s.HAS_VALUES = 1
    THEN INSERT ([id], [v], [c_bit], [c_tinyint], [c_smallint], [c_bigint], [c_real], [c_float], [c_decimal],
    [c_fraction], [c_money], [c_smallmoney], [c_char], [c_varchar_max], [c_nchar], [c_nvarchar], [c_nvarchar_max],
    [c_text], [c_ntext], [c_xml], [c_binary], [c_varbinary], [c_varbinary_max], [c_image], [c_rowversion], [c_guid],
    [c_date], [c_time3], [c_time7], [c_smalldatetime], [c_datetime], [c_datetime2_3], [c_datetime2_7],
    [c_datetimeoffset], [c_hierarchyid], [c_geography], [c_geometry], [c_variant], _TR_DELETED, _TR_SEQ, _TR_SYNCED_AT,
    _TR_COMMITTED_AT) VALUES (s.C0, s.C1, s.C2, s.C3, s.C4, s.C5, s.C6, s.C7, s.C8, s.C9, s.C10, s.C11, s.C12, s.C13,
    s.C14, s.C15, s.C16, CAST(s.C17 AS text), CAST(s.C18 AS ntext), CAST(s.C19 AS xml), s.C20, s.C21, s.C22, CAST(s.C23
    AS image), s.C24, s.C25, s.C26, s.C27, s.C28, s.C29, s.C30, s.C31, s.C32, s.C33, s.C34, CASE WHEN s.C35 IS NOT NULL
    THEN geography::STGeomFromText(SUBSTRING(s.C35, CHARINDEX(@P6, s.C35) + 1, 2147483647), CAST(SUBSTRING(s.C35, 6,
    CHARINDEX(@P7, s.C35) - 6) AS int)) END, CASE WHEN s.C36 IS NOT NULL THEN geometry::STGeomFromText(SUBSTRING(s.C36,
    CHARINDEX(@P8, s.C36) + 1, 2147483647), CAST(SUBSTRING(s.C36, 6, CHARINDEX(@P9, s.C36) - 6) AS int)) END, s.C37,
    CASE WHEN s.OP = 'd' THEN 1 ELSE 0 END, s.SEQ, SYSDATETIMEOFFSET(), s.COMMITTED_AT);
SET @changed += @@ROWCOUNT;
SET @part += 1;
END;
SET @step = 1;
UPDATE t SET _TR_DELETED = 1, _TR_SYNCED_AT = SYSDATETIMEOFFSET(), _TR_SEQ = CAST(@P10 AS bigint), _TR_COMMITTED_AT =
    CAST(@P11 AS datetimeoffset(7)) FROM [dbo].[item] AS t WHERE (_TR_SEQ < CAST(@P12 AS bigint) OR _TR_SEQ IS NULL) AND
    COALESCE(_TR_DELETED, 0) = 0;
SET @changed += @@ROWCOUNT;
SET @step = NULL;
SET @swap = 0;
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P13 AS bigint), STATE = @P14, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P15 AND OWNER = @P16 AND VERSION = CAST(@P17 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P18)) = @P19 AND (SELECT COUNT(*) FROM [dbo].[item] WHERE
    COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P20 AS int)) AND (_TR_SEQ = CAST(@P21 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P22 AS int)) AND (_TR_SEQ = CAST(@P23 AS bigint) OR _TR_SEQ IS NULL))) OR (([id] IN
    (CAST(@P24 AS int)) AND (_TR_SEQ = CAST(@P25 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P26 AS int)) AND
    (_TR_SEQ = CAST(@P27 AS bigint) OR _TR_SEQ IS NULL))))) > 0;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P28 AS bigint), STATE = @P29, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P30 AND OWNER = @P31 AND VERSION = CAST(@P32 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P33)) = @P34;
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
EXEC sys.sp_releaseapplock @P35, 'Session'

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

EXEC sys.sp_getapplock @P40, 'Exclusive', 'Session', 0;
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
WHILE @part < CAST(@P9 AS bigint) BEGIN MERGE INTO [dbo].[item] WITH (HOLDLOCK) AS t USING (SELECT * FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(C2 AS bit) AS C2,
    CAST(C3 AS tinyint) AS C3, CAST(C4 AS smallint) AS C4, CAST(C5 AS bigint) AS C5, CAST(C6 AS real) AS C6, CAST(C7 AS
    float) AS C7, CAST(C8 * 0.001 AS decimal(12,3)) AS C8, CAST(C9 AS numeric(38,38)) AS C9, CAST(C10 * 0.0001 AS money)
    AS C10, CAST(C11 * 0.0001 AS smallmoney) AS C11, CAST(C12 COLLATE SQL_Latin1_General_CP1_CI_AS AS char(4)) AS C12,
    CAST(C13 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(max)) AS C13, CAST(C14 COLLATE SQL_Latin1_General_CP1_CI_AS
    AS nchar(4)) AS C14, CAST(C15 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(40)) AS C15, CAST(C16 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS nvarchar(max)) AS C16, CAST(C17 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    varchar(max)) AS C17, CAST(C18 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(max)) AS C18, CAST(C19 COLLATE
    DATABASE_DEFAULT AS nvarchar(max)) AS C19, CAST(C20 AS binary(4)) AS C20, CAST(C21 AS varbinary(40)) AS C21,
    CAST(C22 AS varbinary(max)) AS C22, CAST(C23 AS varbinary(max)) AS C23, CAST(C24 AS binary(8)) AS C24, CAST(C25 AS
    uniqueidentifier) AS C25, CAST(DATEADD(DAY, CAST(C26 AS int), CAST('19700101' AS date)) AS date) AS C26, CAST(C27 AS
    time(3)) AS C27, CAST(C28 AS time(7)) AS C28, CAST(CAST(C29 AS datetime2(7)) AS smalldatetime) AS C29, CAST(CAST(C30
    AS datetime2(7)) AS datetime) AS C30, CAST(C31 AS datetime2(3)) AS C31, CAST(C32 AS datetime2(7)) AS C32, CAST(C33
    AS datetimeoffset(7)) AS C33, CAST(C34 AS hierarchyid) AS C34, CAST(C35 COLLATE DATABASE_DEFAULT AS nvarchar(max))
    AS C35, CAST(C36 COLLATE DATABASE_DEFAULT AS nvarchar(max)) AS C36, CAST(C37 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    nvarchar(max)) AS C37, CAST(SEQ AS bigint) AS SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP,
    CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(COMMITTED_AT AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint)
    AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP, CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7))
    AS SWEPT_AT FROM #tailrace_batch0 AS w0 WHERE w0.PART = @part) AS p) AS s ON t.[id] = s.C0 WHEN MATCHED AND s.SEQ >=
    COALESCE(t._TR_SEQ, 0) THEN UPDATE SET [id] = CASE WHEN s.HAS_VALUES = 1 THEN s.C0 ELSE t.[id] END, [v] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C1 ELSE t.[v] END, [c_bit] = CASE WHEN s.HAS_VALUES = 1 THEN s.C2 ELSE t.[c_bit] END,
    [c_tinyint] = CASE WHEN s.HAS_VALUES = 1 THEN s.C3 ELSE t.[c_tinyint] END, [c_smallint] = CASE WHEN s.HAS_VALUES = 1
    THEN s.C4 ELSE t.[c_smallint] END, [c_bigint] = CASE WHEN s.HAS_VALUES = 1 THEN s.C5 ELSE t.[c_bigint] END, [c_real]
    = CASE WHEN s.HAS_VALUES = 1 THEN s.C6 ELSE t.[c_real] END, [c_float] = CASE WHEN s.HAS_VALUES = 1 THEN s.C7 ELSE
    t.[c_float] END, [c_decimal] = CASE WHEN s.HAS_VALUES = 1 THEN s.C8 ELSE t.[c_decimal] END, [c_fraction] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C9 ELSE t.[c_fraction] END, [c_money] = CASE WHEN s.HAS_VALUES = 1 THEN s.C10 ELSE
    t.[c_money] END, [c_smallmoney] = CASE WHEN s.HAS_VALUES = 1 THEN s.C11 ELSE t.[c_smallmoney] END, [c_char] = CASE
    WHEN s.HAS_VALUES = 1 THEN s.C12 ELSE t.[c_char] END, [c_varchar_max] = CASE WHEN s.HAS_VALUES = 1 THEN s.C13 ELSE
    t.[c_varchar_max] END, [c_nchar] = CASE WHEN s.HAS_VALUES = 1 THEN s.C14 ELSE t.[c_nchar] END, [c_nvarchar] = CASE
    WHEN s.HAS_VALUES = 1 THEN s.C15 ELSE t.[c_nvarchar] END, [c_nvarchar_max] = CASE WHEN s.HAS_VALUES = 1 THEN s.C16
    ELSE t.[c_nvarchar_max] END, [c_text] = CASE WHEN s.HAS_VALUES = 1 THEN CAST(s.C17 AS text) ELSE t.[c_text] END,
    [c_ntext] = CASE WHEN s.HAS_VALUES = 1 THEN CAST(s.C18 AS ntext) ELSE t.[c_ntext] END, [c_xml] = CASE WHEN
    s.HAS_VALUES = 1 THEN CAST(s.C19 AS xml) ELSE t.[c_xml] END, [c_binary] = CASE WHEN s.HAS_VALUES = 1 THEN s.C20 ELSE
    t.[c_binary] END, [c_varbinary] = CASE WHEN s.HAS_VALUES = 1 THEN s.C21 ELSE t.[c_varbinary] END, [c_varbinary_max]
    = CASE WHEN s.HAS_VALUES = 1 THEN s.C22 ELSE t.[c_varbinary_max] END, [c_image] = CASE WHEN s.HAS_VALUES = 1 THEN
    CAST(s.C23 AS image) ELSE t.[c_image] END, [c_rowversion] = CASE WHEN s.HAS_VALUES = 1 THEN s.C24 ELSE
    t.[c_rowversion] END, [c_guid] = CASE WHEN s.HAS_VALUES = 1 THEN s.C25 ELSE t.[c_guid] END, [c_date] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C26 ELSE t.[c_date] END, [c_time3] = CASE WHEN s.HAS_VALUES = 1 THEN s.C27 ELSE t.[c_time3]
    END, [c_time7] = CASE WHEN s.HAS_VALUES = 1 THEN s.C28 ELSE t.[c_time7] END, [c_smalldatetime] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C29 ELSE t.[c_smalldatetime] END, [c_datetime] = CASE WHEN s.HAS_VALUES = 1 THEN s.C30 ELSE
    t.[c_datetime] END, [c_datetime2_3] = CASE WHEN s.HAS_VALUES = 1 THEN s.C31 ELSE t.[c_datetime2_3] END,
    [c_datetime2_7] = CASE WHEN s.HAS_VALUES = 1 THEN s.C32 ELSE t.[c_datetime2_7] END, [c_datetimeoffset] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C33 ELSE t.[c_datetimeoffset] END, [c_hierarchyid] = CASE WHEN s.HAS_VALUES = 1 THEN s.C34
    ELSE t.[c_hierarchyid] END, [c_geography] = CASE WHEN s.HAS_VALUES = 1 THEN CASE WHEN s.C35 IS NOT NULL THEN
    geography::STGeomFromText(SUBSTRING(s.C35, CHARINDEX(@P10, s.C35) + 1, 2147483647), CAST(SUBSTRING(s.C35, 6,
    CHARINDEX(@P11, s.C35) - 6) AS int)) END ELSE t.[c_geography] END, [c_geometry] = CASE WHEN s.HAS_VALUES = 1 THEN
    CASE WHEN s.C36 IS NOT NULL THEN geometry::STGeomFromText(SUBSTRING(s.C36, CHARINDEX(@P12, s.C36) + 1, 2147483647),
    CAST(SUBSTRING(s.C36, 6, CHARINDEX(@P13, s.C36) - 6) AS int)) END ELSE t.[c_geometry] END, [c_variant] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C37 ELSE t.[c_variant] END, _TR_DELETED = CASE WHEN s.OP = 'd' THEN 1 ELSE 0 END, _TR_SEQ =
    s.SEQ, _TR_SYNCED_AT = SYSDATETIMEOFFSET(), _TR_COMMITTED_AT = s.COMMITTED_AT WHEN NOT MATCHED AND s.HAS_VALUES = 1
    THEN INSERT ([id], [v], [c_bit], [c_tinyint], [c_smallint], [c_bigint], [c_real], [c_float], [c_decimal],
    [c_fraction], [c_money], [c_smallmoney], [c_char], [c_varchar_max], [c_nchar], [c_nvarchar], [c_nvarchar_max],
    [c_text], [c_ntext], [c_xml], [c_binary], [c_varbinary], [c_varbinary_max], [c_image], [c_rowversion], [c_guid],
    [c_date], [c_time3], [c_time7], [c_smalldatetime], [c_datetime], [c_datetime2_3], [c_datetime2_7],
    [c_datetimeoffset], [c_hierarchyid], [c_geography], [c_geometry], [c_variant], _TR_DELETED, _TR_SEQ, _TR_SYNCED_AT,
    _TR_COMMITTED_AT) VALUES (s.C0, s.C1, s.C2, s.C3, s.C4, s.C5, s.C6, s.C7, s.C8, s.C9, s.C10, s.C11, s.C12, s.C13,
    s.C14, s.C15, s.C16, CAST(s.C17 AS text), CAST(s.C18 AS ntext), CAST(s.C19 AS xml), s.C20, s.C21, s.C22, CAST(s.C23
    AS image), s.C24, s.C25, s.C26, s.C27, s.C28, s.C29, s.C30, s.C31, s.C32, s.C33, s.C34, CASE WHEN s.C35 IS NOT NULL
    THEN geography::STGeomFromText(SUBSTRING(s.C35, CHARINDEX(@P14, s.C35) + 1, 2147483647), CAST(SUBSTRING(s.C35, 6,
    CHARINDEX(@P15, s.C35) - 6) AS int)) END, CASE WHEN s.C36 IS NOT NULL THEN geometry::STGeomFromText(SUBSTRING(s.C36,
    CHARINDEX(@P16, s.C36) + 1, 2147483647), CAST(SUBSTRING(s.C36, 6, CHARINDEX(@P17, s.C36) - 6) AS int)) END, s.C37,
    CASE WHEN s.OP = 'd' THEN 1 ELSE 0 END, s.SEQ, SYSDATETIMEOFFSET(), s.COMMITTED_AT);
SET @changed += @@ROWCOUNT;
SET @part += 1;
END;
SET @step = NULL;
SET @swap = 0;
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P18 AS bigint), STATE = @P19, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P20 AND OWNER = @P21 AND VERSION = CAST(@P22 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P23)) = @P24 AND (SELECT COUNT(*) FROM [dbo].[item] WHERE
    COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P25 AS int)) AND (_TR_SEQ = CAST(@P26 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P27 AS int)) AND (_TR_SEQ = CAST(@P28 AS bigint) OR _TR_SEQ IS NULL))) OR (([id] IN
    (CAST(@P29 AS int)) AND (_TR_SEQ = CAST(@P30 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P31 AS int)) AND
    (_TR_SEQ = CAST(@P32 AS bigint) OR _TR_SEQ IS NULL))))) > 0;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P33 AS bigint), STATE = @P34, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P35 AND OWNER = @P36 AND VERSION = CAST(@P37 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P38)) = @P39;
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
EXEC sys.sp_releaseapplock @P40, 'Session'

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

CREATE TABLE #tailrace_batch0 (C0 bigint NULL, C1 nvarchar(9) NULL, C2 bit NULL, C3 bigint NULL, C4 bigint NULL, C5
    bigint NULL, C6 float NULL, C7 float NULL, C8 bigint NULL, C9 varchar(48) COLLATE Latin1_General_BIN2 NULL, C10
    bigint NULL, C11 bigint NULL, C12 nvarchar(4) NULL, C13 nvarchar(2000) NULL, C14 nvarchar(4) NULL, C15 nvarchar(40)
    NULL, C16 nvarchar(2000) NULL, C17 nvarchar(2000) NULL, C18 nvarchar(2000) NULL, C19 nvarchar(2000) NULL, C20
    varbinary(4) NULL, C21 varbinary(40) NULL, C22 varbinary(8000) NULL, C23 varbinary(8000) NULL, C24 varbinary(8)
    NULL, C25 varchar(48) COLLATE Latin1_General_BIN2 NULL, C26 bigint NULL, C27 varchar(48) COLLATE Latin1_General_BIN2
    NULL, C28 varchar(48) COLLATE Latin1_General_BIN2 NULL, C29 varchar(48) COLLATE Latin1_General_BIN2 NULL, C30
    varchar(48) COLLATE Latin1_General_BIN2 NULL, C31 varchar(48) COLLATE Latin1_General_BIN2 NULL, C32 varchar(48)
    COLLATE Latin1_General_BIN2 NULL, C33 varchar(48) COLLATE Latin1_General_BIN2 NULL, C34 nvarchar(2000) NULL, C35
    nvarchar(2000) NULL, C36 nvarchar(2000) NULL, C37 nvarchar(2000) NULL, C38 nvarchar(20) NULL, SEQ bigint NULL, OP
    varchar(48) COLLATE Latin1_General_BIN2 NULL, HAS_VALUES bit NULL, COMMITTED_AT varchar(48) COLLATE
    Latin1_General_BIN2 NULL, PART bigint NULL, PLACE bigint NULL);
CREATE UNIQUE CLUSTERED INDEX parts ON #tailrace_batch0 (PART, PLACE);

INSERT BULK #tailrace_batch0 ([C0] bigint, [C1] nvarchar(18), [C2] bit, [C3] bigint, [C4] bigint, [C5] bigint, [C6]
    float, [C7] float, [C8] bigint, [C9] varchar(48), [C10] bigint, [C11] bigint, [C12] nvarchar(8), [C13]
    nvarchar(4000), [C14] nvarchar(8), [C15] nvarchar(80), [C16] nvarchar(4000), [C17] nvarchar(4000), [C18]
    nvarchar(4000), [C19] nvarchar(4000), [C20] varbinary(4), [C21] varbinary(40), [C22] varbinary(8000), [C23]
    varbinary(8000), [C24] varbinary(8), [C25] varchar(48), [C26] bigint, [C27] varchar(48), [C28] varchar(48), [C29]
    varchar(48), [C30] varchar(48), [C31] varchar(48), [C32] varchar(48), [C33] varchar(48), [C34] nvarchar(4000), [C35]
    nvarchar(4000), [C36] nvarchar(4000), [C37] nvarchar(4000), [C38] nvarchar(40), [SEQ] bigint, [OP] varchar(48),
    [HAS_VALUES] bit, [COMMITTED_AT] varchar(48), [PART] bigint, [PLACE] bigint)

EXEC sys.sp_getapplock @P35, 'Exclusive', 'Session', 0;
DECLARE @changed bigint = 0, @fell_back nvarchar(max) = '', @part bigint, @step bigint, @swap bigint, @overtaken bit =
    0;
BEGIN TRY BEGIN TRANSACTION;
SET @step = 0;
SET @part = 0;
WHILE @part < CAST(@P1 AS bigint) BEGIN MERGE INTO [dbo].[item] WITH (HOLDLOCK) AS t USING (SELECT * FROM (SELECT
    CAST(C0 AS int) AS C0, CAST(C1 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(9)) AS C1, CAST(C2 AS bit) AS C2,
    CAST(C3 AS tinyint) AS C3, CAST(C4 AS smallint) AS C4, CAST(C5 AS bigint) AS C5, CAST(C6 AS real) AS C6, CAST(C7 AS
    float) AS C7, CAST(C8 * 0.001 AS decimal(12,3)) AS C8, CAST(C9 AS numeric(38,38)) AS C9, CAST(C10 * 0.0001 AS money)
    AS C10, CAST(C11 * 0.0001 AS smallmoney) AS C11, CAST(C12 COLLATE SQL_Latin1_General_CP1_CI_AS AS char(4)) AS C12,
    CAST(C13 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(max)) AS C13, CAST(C14 COLLATE SQL_Latin1_General_CP1_CI_AS
    AS nchar(4)) AS C14, CAST(C15 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(40)) AS C15, CAST(C16 COLLATE
    SQL_Latin1_General_CP1_CI_AS AS nvarchar(max)) AS C16, CAST(C17 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    varchar(max)) AS C17, CAST(C18 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(max)) AS C18, CAST(C19 COLLATE
    DATABASE_DEFAULT AS nvarchar(max)) AS C19, CAST(C20 AS binary(4)) AS C20, CAST(C21 AS varbinary(40)) AS C21,
    CAST(C22 AS varbinary(max)) AS C22, CAST(C23 AS varbinary(max)) AS C23, CAST(C24 AS binary(8)) AS C24, CAST(C25 AS
    uniqueidentifier) AS C25, CAST(DATEADD(DAY, CAST(C26 AS int), CAST('19700101' AS date)) AS date) AS C26, CAST(C27 AS
    time(3)) AS C27, CAST(C28 AS time(7)) AS C28, CAST(CAST(C29 AS datetime2(7)) AS smalldatetime) AS C29, CAST(CAST(C30
    AS datetime2(7)) AS datetime) AS C30, CAST(C31 AS datetime2(3)) AS C31, CAST(C32 AS datetime2(7)) AS C32, CAST(C33
    AS datetimeoffset(7)) AS C33, CAST(C34 AS hierarchyid) AS C34, CAST(C35 COLLATE DATABASE_DEFAULT AS nvarchar(max))
    AS C35, CAST(C36 COLLATE DATABASE_DEFAULT AS nvarchar(max)) AS C36, CAST(C37 COLLATE SQL_Latin1_General_CP1_CI_AS AS
    nvarchar(max)) AS C37, CAST(C38 COLLATE SQL_Latin1_General_CP1_CI_AS AS nvarchar(20)) AS C38, CAST(SEQ AS bigint) AS
    SEQ, CAST(OP COLLATE DATABASE_DEFAULT AS varchar(1)) AS OP, CAST(HAS_VALUES AS bit) AS HAS_VALUES, CAST(COMMITTED_AT
    AS datetimeoffset(7)) AS COMMITTED_AT, CAST(NULL AS bigint) AS CORRECTS_SINCE, CAST(NULL AS bigint) AS SWEEP,
    CAST(NULL AS bigint) AS SWEEP_END, CAST(NULL AS datetimeoffset(7)) AS SWEPT_AT FROM #tailrace_batch0 AS w0 WHERE
    w0.PART = @part) AS p) AS s ON t.[id] = s.C0 WHEN MATCHED AND s.SEQ >= COALESCE(t._TR_SEQ, 0) THEN UPDATE SET [id] =
    CASE WHEN s.HAS_VALUES = 1 THEN s.C0 ELSE t.[id] END, [v] = CASE WHEN s.HAS_VALUES = 1 THEN s.C1 ELSE t.[v] END,
    [c_bit] = CASE WHEN s.HAS_VALUES = 1 THEN s.C2 ELSE t.[c_bit] END, [c_tinyint] = CASE WHEN s.HAS_VALUES = 1 THEN
    s.C3 ELSE t.[c_tinyint] END, [c_smallint] = CASE WHEN s.HAS_VALUES = 1 THEN s.C4 ELSE t.[c_smallint] END, [c_bigint]
    = CASE WHEN s.HAS_VALUES = 1 THEN s.C5 ELSE t.[c_bigint] END, [c_real] = CASE WHEN s.HAS_VALUES = 1 THEN s.C6 ELSE
    t.[c_real] END, [c_float] = CASE WHEN s.HAS_VALUES = 1 THEN s.C7 ELSE t.[c_float] END, [c_decimal] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C8 ELSE t.[c_decimal] END, [c_fraction] = CASE WHEN s.HAS_VALUES = 1 THEN s.C9 ELSE
    t.[c_fraction] END, [c_money] = CASE WHEN s.HAS_VALUES = 1 THEN s.C10 ELSE t.[c_money] END, [c_smallmoney] = CASE
    WHEN s.HAS_VALUES = 1 THEN s.C11 ELSE t.[c_smallmoney] END, [c_char] = CASE WHEN s.HAS_VALUES = 1 THEN s.C12 ELSE
    t.[c_char] END, [c_varchar_max] = CASE WHEN s.HAS_VALUES = 1 THEN s.C13 ELSE t.[c_varchar_max] END, [c_nchar] = CASE
    WHEN s.HAS_VALUES = 1 THEN s.C14 ELSE t.[c_nchar] END, [c_nvarchar] = CASE WHEN s.HAS_VALUES = 1 THEN s.C15 ELSE
    t.[c_nvarchar] END, [c_nvarchar_max] = CASE WHEN s.HAS_VALUES = 1 THEN s.C16 ELSE t.[c_nvarchar_max] END, [c_text] =
    CASE WHEN s.HAS_VALUES = 1 THEN CAST(s.C17 AS text) ELSE t.[c_text] END, [c_ntext] = CASE WHEN s.HAS_VALUES = 1 THEN
    CAST(s.C18 AS ntext) ELSE t.[c_ntext] END, [c_xml] = CASE WHEN s.HAS_VALUES = 1 THEN CAST(s.C19 AS xml) ELSE
    t.[c_xml] END, [c_binary] = CASE WHEN s.HAS_VALUES = 1 THEN s.C20 ELSE t.[c_binary] END, [c_varbinary] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C21 ELSE t.[c_varbinary] END, [c_varbinary_max] = CASE WHEN s.HAS_VALUES = 1 THEN s.C22 ELSE
    t.[c_varbinary_max] END, [c_image] = CASE WHEN s.HAS_VALUES = 1 THEN CAST(s.C23 AS image) ELSE t.[c_image] END,
    [c_rowversion] = CASE WHEN s.HAS_VALUES = 1 THEN s.C24 ELSE t.[c_rowversion] END, [c_guid] = CASE WHEN s.HAS_VALUES
    = 1 THEN s.C25 ELSE t.[c_guid] END, [c_date] = CASE WHEN s.HAS_VALUES = 1 THEN s.C26 ELSE t.[c_date] END, [c_time3]
    = CASE WHEN s.HAS_VALUES = 1 THEN s.C27 ELSE t.[c_time3] END, [c_time7] = CASE WHEN s.HAS_VALUES = 1 THEN s.C28 ELSE
    t.[c_time7] END, [c_smalldatetime] = CASE WHEN s.HAS_VALUES = 1 THEN s.C29 ELSE t.[c_smalldatetime] END,
    [c_datetime] = CASE WHEN s.HAS_VALUES = 1 THEN s.C30 ELSE t.[c_datetime] END, [c_datetime2_3] = CASE WHEN
    s.HAS_VALUES = 1 THEN s.C31 ELSE t.[c_datetime2_3] END, [c_datetime2_7] = CASE WHEN s.HAS_VALUES = 1 THEN s.C32 ELSE
    t.[c_datetime2_7] END, [c_datetimeoffset] = CASE WHEN s.HAS_VALUES = 1 THEN s.C33 ELSE t.[c_datetimeoffset] END,
    [c_hierarchyid] = CASE WHEN s.HAS_VALUES = 1 THEN s.C34 ELSE t.[c_hierarchyid] END, [c_geography] = CASE WHEN
    s.HAS_VALUES = 1 THEN CASE WHEN s.C35 IS NOT NULL THEN geography::STGeomFromText(SUBSTRING(s.C35, CHARINDEX(@P2,
    s.C35) + 1, 2147483647), CAST(SUBSTRING(s.C35, 6, CHARINDEX(@P3, s.C35) - 6) AS int)) END ELSE t.[c_geography] END,
    [c_geometry] = CASE WHEN s.HAS_VALUES = 1 THEN CASE WHEN s.C36 IS NOT NULL THEN
    geometry::STGeomFromText(SUBSTRING(s.C36, CHARINDEX(@P4, s.C36) + 1, 2147483647), CAST(SUBSTRING(s.C36, 6,
    CHARINDEX(@P5, s.C36) - 6) AS int)) END ELSE t.[c_geometry] END, [c_variant] = CASE WHEN s.HAS_VALUES = 1 THEN s.C37
    ELSE t.[c_variant] END, [note] = CASE WHEN s.HAS_VALUES = 1 THEN s.C38 ELSE t.[note] END, _TR_DELETED = CASE WHEN
    s.OP = 'd' THEN 1 ELSE 0 END, _TR_SEQ = s.SEQ, _TR_SYNCED_AT = SYSDATETIMEOFFSET(), _TR_COMMITTED_AT =
    s.COMMITTED_AT WHEN NOT MATCHED AND s.HAS_VALUES = 1 THEN INSERT ([id], [v], [c_bit], [c_tinyint], [c_smallint],
    [c_bigint], [c_real], [c_float], [c_decimal], [c_fraction], [c_money], [c_smallmoney], [c_char], [c_varchar_max],
    [c_nchar], [c_nvarchar], [c_nvarchar_max], [c_text], [c_ntext], [c_xml], [c_binary], [c_varbinary],
    [c_varbinary_max], [c_image], [c_rowversion], [c_guid], [c_date], [c_time3], [c_time7], [c_smalldatetime],
    [c_datetime], [c_datetime2_3], [c_datetime2_7], [c_datetimeoffset], [c_hierarchyid], [c_geography], [c_geometry],
    [c_variant], [note], _TR_DELETED, _TR_SEQ, _TR_SYNCED_AT, _TR_COMMITTED_AT) VALUES (s.C0, s.C1, s.C2, s.C3, s.C4,
    s.C5, s.C6, s.C7, s.C8, s.C9, s.C10, s.C11, s.C12, s.C13, s.C14, s.C15, s.C16, CAST(s.C17 AS text), CAST(s.C18 AS
    ntext), CAST(s.C19 AS xml), s.C20, s.C21, s.C22, CAST(s.C23 AS image), s.C24, s.C25, s.C26, s.C27, s.C28, s.C29,
    s.C30, s.C31, s.C32, s.C33, s.C34, CASE WHEN s.C35 IS NOT NULL THEN geography::STGeomFromText(SUBSTRING(s.C35,
    CHARINDEX(@P6, s.C35) + 1, 2147483647), CAST(SUBSTRING(s.C35, 6, CHARINDEX(@P7, s.C35) - 6) AS int)) END, CASE WHEN
    s.C36 IS NOT NULL THEN geometry::STGeomFromText(SUBSTRING(s.C36, CHARINDEX(@P8, s.C36) + 1, 2147483647),
    CAST(SUBSTRING(s.C36, 6, CHARINDEX(@P9, s.C36) - 6) AS int)) END, s.C37, s.C38, CASE WHEN s.OP = 'd' THEN 1 ELSE 0
    END, s.SEQ, SYSDATETIMEOFFSET(), s.COMMITTED_AT);
SET @changed += @@ROWCOUNT;
SET @part += 1;
END;
SET @step = 1;
UPDATE t SET _TR_DELETED = 1, _TR_SYNCED_AT = SYSDATETIMEOFFSET(), _TR_SEQ = CAST(@P10 AS bigint), _TR_COMMITTED_AT =
    CAST(@P11 AS datetimeoffset(7)) FROM [dbo].[item] AS t WHERE (_TR_SEQ < CAST(@P12 AS bigint) OR _TR_SEQ IS NULL) AND
    COALESCE(_TR_DELETED, 0) = 0;
SET @changed += @@ROWCOUNT;
SET @step = NULL;
SET @swap = 0;
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P13 AS bigint), STATE = @P14, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P15 AND OWNER = @P16 AND VERSION = CAST(@P17 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P18)) = @P19 AND (SELECT COUNT(*) FROM [dbo].[item] WHERE
    COALESCE(_TR_DELETED, 0) = 0 AND ((([id] IN (CAST(@P20 AS int)) AND (_TR_SEQ = CAST(@P21 AS bigint) OR _TR_SEQ IS
    NULL)) OR ([id] IN (CAST(@P22 AS int)) AND (_TR_SEQ = CAST(@P23 AS bigint) OR _TR_SEQ IS NULL))) OR (([id] IN
    (CAST(@P24 AS int)) AND (_TR_SEQ = CAST(@P25 AS bigint) OR _TR_SEQ IS NULL)) OR ([id] IN (CAST(@P26 AS int)) AND
    (_TR_SEQ = CAST(@P27 AS bigint) OR _TR_SEQ IS NULL))))) > 0;
IF @@ROWCOUNT <> 1 BEGIN SET @fell_back += '0 ';
UPDATE [TAILRACE].[STATE] SET VERSION = CAST(@P28 AS bigint), STATE = @P29, UPDATED_AT = SYSDATETIMEOFFSET() WHERE
    TARGET = @P30 AND OWNER = @P31 AND VERSION = CAST(@P32 AS bigint) AND (SELECT CONVERT(nvarchar(30), modify_date,
    126) FROM sys.objects WHERE object_id = OBJECT_ID(@P33)) = @P34;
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
EXEC sys.sp_releaseapplock @P35, 'Session'
