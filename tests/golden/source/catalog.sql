/* What a running source asks besides rows: the catalog, positions and safety checks. */

SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET TEXTSIZE 2147483647;
SET DEADLOCK_PRIORITY LOW

SET LOCK_TIMEOUT 2000;
SELECT CASE WHEN CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)) = N'READ_ONLY' THEN
    ISNULL(CAST(SERVERPROPERTY('ServerName') AS nvarchar(128)), N'') + ISNULL(N' ' + CAST(DATABASEPROPERTYEX(DB_NAME(),
    'ReplicaID') AS nvarchar(128)), N'') END

SET LOCK_TIMEOUT 0;
SELECT DB_NAME(), CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20))

SET LOCK_TIMEOUT 0;
SELECT USER_NAME(), HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DEFINITION'),
    CAST(SERVERPROPERTY('EngineEdition') AS int), DB_ID(N'rdsadmin'), CAST(SERVERPROPERTY('ProductVersion') AS
    nvarchar(128))

SET LOCK_TIMEOUT 0;
SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID()

SET LOCK_TIMEOUT 0;
SELECT (SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID()),
    CASE WHEN CAST(SERVERPROPERTY('IsHadrEnabled') AS int) = 1 THEN NULL ELSE CAST(SERVERPROPERTY('ServerName') AS
    nvarchar(128)) END

SET LOCK_TIMEOUT 0;
SELECT o.object_id, s.name, o.name, o.modify_date, t.is_tracked_by_cdc, c.begin_version, c.object_id FROM sys.objects AS
    o JOIN sys.schemas AS s ON s.schema_id = o.schema_id LEFT JOIN sys.tables AS t ON t.object_id = o.object_id LEFT
    JOIN sys.change_tracking_tables AS c ON c.object_id = o.object_id WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0
    AND s.name <> N'cdc'

SET LOCK_TIMEOUT 0;
EXEC sys.sp_cdc_help_change_data_capture

SET LOCK_TIMEOUT 0;
SELECT CURRENT_TIMEZONE_ID()

SET LOCK_TIMEOUT 0;
SELECT DATEPART(TZOFFSET, SYSDATETIMEOFFSET()), SYSUTCDATETIME()

SET LOCK_TIMEOUT 0;
SELECT DATEPART(TZOFFSET, SYSDATETIMEOFFSET() AT TIME ZONE @P1)

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
SELECT column_id, name, TYPE_NAME(CASE WHEN user_type_id > 255 AND system_type_id <> 240 THEN system_type_id ELSE
    user_type_id END), max_length, precision, scale, collation_name, is_nullable, is_computed, is_identity FROM
    sys.columns WHERE object_id = @P1 AND is_column_set = 0 ORDER BY column_id;
SELECT i.index_id, c.column_id, c.is_descending_key, i.is_primary_key FROM sys.indexes AS i JOIN sys.index_columns AS c
    ON c.object_id = i.object_id AND c.index_id = i.index_id WHERE i.object_id = @P1 AND c.object_id = @P1 AND
    i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0 AND i.is_hypothetical = 0 AND c.key_ordinal > 0 ORDER BY
    i.is_primary_key DESC, i.index_id, c.key_ordinal;
SELECT GETDATE(), (SELECT SUM(rows) FROM sys.partitions WITH (NOLOCK) WHERE object_id = @P1 AND index_id < 2), CASE WHEN
    OBJECTPROPERTY(@P1, 'TableIsMemoryOptimized') = 1 OR CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS
    nvarchar(20)) = N'READ_ONLY' OR (SELECT is_read_committed_snapshot_on FROM sys.databases WHERE name = DB_NAME()) = 1
    THEN 1 ELSE 0 END, CASE WHEN (SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()) = 1 THEN 1
    ELSE 0 END;
SELECT column_id, definition, COLUMNPROPERTY(object_id, name, 'IsDeterministic') FROM sys.computed_columns WHERE
    object_id = @P1 AND definition IS NOT NULL;
SELECT column_id FROM sys.columns WHERE object_id = @P1 AND system_type_id IN (35, 167, 175) AND
    CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS int) <>
    CAST(COLLATIONPROPERTY(CAST(DATABASEPROPERTYEX(DB_NAME(), 'Collation') AS nvarchar(128)), 'CodePage') AS int);
SELECT c.column_id, c.is_internal FROM (SELECT CAST(NULL AS int) AS encryption_type, CAST(NULL AS int) AS graph_type, 0
    AS is_dropped_ledger_column) AS absent CROSS APPLY (SELECT column_id, encryption_type, CASE WHEN graph_type NOT IN
    (2, 5, 8) OR is_dropped_ledger_column = 1 THEN 1 ELSE 0 END AS is_internal FROM sys.columns WHERE object_id = @P1)
    AS c WHERE c.encryption_type IS NOT NULL OR c.is_internal = 1

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
SELECT name, ISNULL(HAS_PERMS_BY_NAME(@P2, N'OBJECT', N'UNMASK', name, N'COLUMN'),
    HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'UNMASK')), HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()),
    N'DATABASE', N'UNMASK') FROM sys.columns WHERE object_id = @P1 AND is_masked = 1;
SELECT p.name, o.name FROM sys.security_predicates AS f LEFT JOIN sys.objects AS o ON o.object_id = f.target_object_id
    JOIN sys.security_policies AS p ON p.object_id = f.object_id WHERE f.predicate_type = 0 AND p.is_enabled = 1 AND
    f.target_object_id = @P1;
SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DEFINITION')

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
SELECT column_id, ISNULL(HAS_PERMS_BY_NAME(@P2, N'OBJECT', N'SELECT', name, N'COLUMN'), HAS_PERMS_BY_NAME(@P2,
    N'OBJECT', N'SELECT')) FROM sys.columns WHERE object_id = @P1

/* @P1 varbinary(8000) */
SET LOCK_TIMEOUT 0;
DECLARE @max binary(10) = sys.fn_cdc_get_max_lsn();
SELECT @max, sys.fn_cdc_map_lsn_to_time(@max), sys.fn_cdc_map_lsn_to_time(CAST(@P1 AS binary(10)))

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
DECLARE @named int = OBJECT_ID(@P2);
SELECT o.object_id, s.name, o.name, o.modify_date, t.is_tracked_by_cdc, c.begin_version, c.object_id FROM sys.objects AS
    o JOIN sys.schemas AS s ON s.schema_id = o.schema_id LEFT JOIN sys.tables AS t ON t.object_id = o.object_id LEFT
    JOIN sys.change_tracking_tables AS c ON c.object_id = o.object_id WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0
    AND s.name <> N'cdc' AND o.object_id = @P1;
IF @named <> @P1 SELECT o.object_id, s.name, o.name, o.modify_date, t.is_tracked_by_cdc, c.begin_version, c.object_id
    FROM sys.objects AS o JOIN sys.schemas AS s ON s.schema_id = o.schema_id LEFT JOIN sys.tables AS t ON t.object_id =
    o.object_id LEFT JOIN sys.change_tracking_tables AS c ON c.object_id = o.object_id WHERE o.type IN ('U', 'V') AND
    o.is_ms_shipped = 0 AND s.name <> N'cdc' AND o.object_id = @named

SET LOCK_TIMEOUT 0;
EXEC sys.sp_cdc_help_change_data_capture @source_schema = @P1, @source_name = @P2

SET LOCK_TIMEOUT 0;
SELECT HAS_PERMS_BY_NAME(@P1, N'OBJECT', @P2)

/* @P3 bigint, @P4 bigint */
SET LOCK_TIMEOUT 0;
DECLARE @switch bit;
IF HAS_PERMS_BY_NAME(N'cdc.change_tables', N'OBJECT', N'SELECT') = 1 SET @switch = (SELECT partition_switch FROM
    cdc.change_tables WHERE object_id = @P3);
SELECT sys.fn_cdc_get_min_lsn(@P1), HAS_PERMS_BY_NAME(@P2, N'OBJECT', N'SELECT'), (SELECT COUNT(*) FROM sys.columns
    WHERE object_id = @P3 AND name = N'__$command_id'), HAS_PERMS_BY_NAME(N'cdc.lsn_time_mapping', N'OBJECT',
    N'SELECT'), GETDATE(), IS_MEMBER('db_owner'), @switch;
SELECT column_id FROM sys.columns WHERE object_id = @P4 AND is_nullable = 1 AND default_object_id <> 0;
EXEC sys.sp_cdc_get_captured_columns @capture_instance = @P1

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
SELECT CHANGE_TRACKING_CURRENT_VERSION(), begin_version, CHANGE_TRACKING_MIN_VALID_VERSION(object_id) FROM
    sys.change_tracking_tables WHERE object_id = @P1

SELECT (SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID())

SET LOCK_TIMEOUT 0;
SELECT COUNT(*), CHECKSUM_AGG(CHECKSUM(object_id, modify_date)), MAX(modify_date) FROM sys.objects

SET LOCK_TIMEOUT 0;
SELECT GETDATE();
IF (HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'VIEW DATABASE STATE') = 1 AND
    CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(20)) = N'READ_WRITE') SELECT MAX(end_time), MAX(CASE
    WHEN tran_count = 0 THEN end_time END) FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 AND error_count = 0

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
SELECT partition_id FROM sys.partitions WHERE object_id = @P1 ORDER BY partition_id

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
SELECT object_id FROM sys.internal_tables WHERE parent_id = @P1 AND internal_type = 209

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
SELECT (SELECT modify_date FROM sys.objects WHERE object_id = @P1), (SELECT CAST(recovery_fork_guid AS nvarchar(36))
    FROM sys.database_recovery_status WHERE database_id = DB_ID())

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
DECLARE @version bigint = CHANGE_TRACKING_CURRENT_VERSION();
SELECT p.object_id, p.partition_id, p.rows, p.partition_number, GETDATE(), @version, f.modify_date FROM (VALUES (@P1))
    AS v (id) JOIN sys.partitions AS p WITH (NOLOCK) ON p.object_id = v.id LEFT JOIN sys.indexes AS i ON i.object_id =
    v.id AND i.index_id = p.index_id LEFT JOIN sys.partition_schemes AS s WITH (NOLOCK) ON s.data_space_id =
    i.data_space_id LEFT JOIN sys.partition_functions AS f WITH (NOLOCK) ON f.function_id = s.function_id WHERE
    p.index_id < 2

SET LOCK_TIMEOUT 0;
EXEC sys.sp_cdc_get_ddl_history @capture_instance = @P1

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
DECLARE @version bigint = NULL;
SELECT p.object_id, p.partition_id, p.rows, p.partition_number, GETDATE(), @version, f.modify_date FROM (VALUES (@P1))
    AS v (id) JOIN sys.partitions AS p WITH (NOLOCK) ON p.object_id = v.id LEFT JOIN sys.indexes AS i ON i.object_id =
    v.id AND i.index_id = p.index_id LEFT JOIN sys.partition_schemes AS s WITH (NOLOCK) ON s.data_space_id =
    i.data_space_id LEFT JOIN sys.partition_functions AS f WITH (NOLOCK) ON f.function_id = s.function_id WHERE
    p.index_id < 2

/* @P2 bigint, @P3 varbinary(8000) */
SET LOCK_TIMEOUT 0;
SELECT (SELECT modify_date FROM sys.objects WHERE object_id = @P2), sys.fn_cdc_map_lsn_to_time(CAST(@P3 AS binary(10))),
    (SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID());
SELECT sys.fn_cdc_get_min_lsn(@P1)

SELECT MIN_ACTIVE_ROWVERSION(), SYSDATETIME(), SYSUTCDATETIME()

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
SELECT SUM(rows) FROM sys.partitions WITH (NOLOCK) WHERE object_id = @P1 AND index_id < 2

/* @P1 varbinary(8000), @P2 varbinary(8000) */
SET LOCK_TIMEOUT 0;
DECLARE @from binary(10) = @P1, @to binary(10) = @P2;
IF SUBSTRING(@P3, 1, 1) = N'c' BEGIN IF NOT (ISNULL(sys.fn_cdc_get_min_lsn(N'dbo_captured'), 0xFF) BETWEEN <binary> AND
    @from) SELECT 0 ELSE IF EXISTS (SELECT 1 FROM cdc.[dbo_captured_CT] WHERE [__$start_lsn] >= @from AND [__$start_lsn]
    <= @to) SELECT 0 ELSE IF NOT (ISNULL(sys.fn_cdc_get_min_lsn(N'dbo_captured'), 0xFF) BETWEEN <binary> AND @from)
    SELECT 0 END;

SET LOCK_TIMEOUT 0;
SELECT DATEPART(TZOFFSET, CAST(@P1 AS datetime2(0)) AT TIME ZONE @P2), DATEPART(TZOFFSET, DATEADD(HOUR, 1, CAST(@P1 AS
    datetime2(0))) AT TIME ZONE @P2)

/* @P1 bigint, @P2 bigint, @P3 bigint */
SET LOCK_TIMEOUT 0;
DECLARE @version bigint = CHANGE_TRACKING_CURRENT_VERSION();
SELECT p.object_id, p.partition_id, p.rows, p.partition_number, GETDATE(), @version, f.modify_date FROM (VALUES (@P1),
    (@P2), (@P3)) AS v (id) JOIN sys.partitions AS p WITH (NOLOCK) ON p.object_id = v.id LEFT JOIN sys.indexes AS i ON
    i.object_id = v.id AND i.index_id = p.index_id LEFT JOIN sys.partition_schemes AS s WITH (NOLOCK) ON s.data_space_id
    = i.data_space_id LEFT JOIN sys.partition_functions AS f WITH (NOLOCK) ON f.function_id = s.function_id WHERE
    p.index_id < 2

SET LOCK_TIMEOUT 0;
SELECT SUM(CAST(FILEPROPERTY(name, 'SpaceUsed') AS bigint)), SUM(CAST(size AS bigint)), (SELECT d.log_reuse_wait_desc
    FROM sys.databases AS d WHERE d.name = DB_NAME()) FROM sys.database_files WHERE type = 1

SET LOCK_TIMEOUT 0;
IF IS_MEMBER('db_owner') = 1 AND EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = 1) EXEC
    sys.sp_cdc_help_jobs

SET LOCK_TIMEOUT 0;
SELECT CAST(retention_period AS bigint) * CASE retention_period_units WHEN 1 THEN 60 WHEN 2 THEN 3600 ELSE 86400 END
    FROM sys.change_tracking_databases WHERE database_id = DB_ID() AND is_auto_cleanup_on = 1

SET LOCK_TIMEOUT 0;
SELECT s.name, t.name, SUM(p.rows) FROM sys.tables AS t JOIN sys.schemas AS s ON s.schema_id = t.schema_id JOIN
    sys.partitions AS p ON p.object_id = t.object_id WHERE p.index_id < 2 AND t.is_ms_shipped = 0 GROUP BY s.name,
    t.name

SET LOCK_TIMEOUT 0;
SELECT (SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID());
SELECT CHANGE_TRACKING_CURRENT_VERSION(), begin_version, CHANGE_TRACKING_MIN_VALID_VERSION(object_id), object_id FROM
    sys.change_tracking_tables WITH (NOLOCK)

/* @P1 bigint */
SET LOCK_TIMEOUT 0;
IF SUBSTRING(@P2, 3, 1) = N'c' BEGIN IF EXISTS (SELECT 1 FROM CHANGETABLE(CHANGES [dbo].[tracked], @P1) AS c) SELECT 2
    ELSE IF ISNULL(CHANGE_TRACKING_MIN_VALID_VERSION(1109578991), @P1 + 1) > @P1 SELECT 2 END;
IF SUBSTRING(@P2, 3, 1) = N'r' BEGIN IF EXISTS (SELECT 1 FROM [dbo].[tracked]) SELECT 2 END;
IF SUBSTRING(@P2, 3, 1) = N'n' BEGIN IF NOT EXISTS (SELECT 1 FROM [dbo].[tracked]) SELECT 2 END;
