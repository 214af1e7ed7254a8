//! The part of the setup script for tables that the login cannot see yet.
//!
//! Without a permission on a table, or membership of its gating role, the login cannot find out what the table needs.
//! So this script does the finding when the DBA runs it.

use super::{ENABLE_DATABASE_TRACKING, EnableTable, before_capturing_large_values, enable_database_cdc};
use crate::{
    model::{Pattern, cursor::Mode, exclusion},
    sqlserver::{
        catalog::features,
        platform::Platform,
        quote::{bracket, like_patterns, literal},
    },
};

/// A script that sets up every table that matches the patterns in `entries`, apart from those that `exclusions` leave
/// out. It resolves each table's mode as the
/// pipeline file does, and skips whatever is enabled already.
pub fn for_unseen_tables<'a>(
    entries: impl Iterator<Item = (&'a Pattern, Option<Mode>)>,
    exclusions: impl Iterator<Item = (&'a Pattern, Option<bool>)>,
    database: &str,
    platform: Platform,
    user: &str,
) -> String {
    let if_matched = |pattern: &Pattern, assignment: String| {
        let [schema, name] = like_patterns(pattern)
            .map(|like| format!("COLLATE Latin1_General_CI_AS LIKE {} ESCAPE N'!'", literal(&like)));
        format!("  IF @schema {schema} AND @name {name} SET {assignment};\n")
    };
    let choose = |(pattern, mode): (&Pattern, Option<Mode>)| {
        let mode = match mode {
            None => "ISNULL(@mode, 'default')",
            Some(Mode::Cdc | Mode::NetChanges) => "'cdc'",
            Some(Mode::ChangeTracking) => "'change_tracking'",
            Some(Mode::Watermark | Mode::FullRefresh) => "'select'",
        };
        if_matched(pattern, format!("@mode = {mode}"))
    };
    let exclude = |(pattern, exclude)| {
        exclusion::effect(pattern, exclude).map(|out| if_matched(pattern, format!("@excluded = {}", u8::from(out))))
    };
    let exclusions = exclusions.skip_while(|(_, exclude)| *exclude != Some(true)).filter_map(exclude);
    let choices: String = entries.map(choose).chain(exclusions).collect();
    let default = if platform == Platform::Express { "change_tracking" } else { "cdc" };
    let (enable_database, enable_table) = (
        enable_database_cdc(database, platform),
        format!("{};", EnableTable::named("@schema".to_owned(), "@name".to_owned())),
    );
    let [no_cdc, no_tracking] = [true, false].map(features::is_ruled_out);
    let (user, lift_text_limit) = (literal(&bracket(user)), before_capturing_large_values(platform));
    format!(
        "DECLARE @user nvarchar(258) = {user}, @id int = 0, @changes int, @schema sysname, @name sysname,
  @table nvarchar(517), @mode varchar(20), @excluded bit, @captured bit, @tracked bit, @sql nvarchar(max);
WHILE EXISTS (SELECT 1 FROM sys.objects WHERE object_id > @id AND type IN ('U', 'V') AND is_ms_shipped = 0)
BEGIN
  SET @id = (SELECT MIN(object_id) FROM sys.objects WHERE object_id > @id AND type IN ('U', 'V') AND is_ms_shipped = 0);
  SELECT @schema = OBJECT_SCHEMA_NAME(@id), @name = OBJECT_NAME(@id), @mode = NULL, @excluded = 0, @changes = 0,
    @captured = (SELECT is_tracked_by_cdc FROM sys.tables WHERE object_id = @id),
    @tracked = (SELECT COUNT(*) FROM sys.change_tracking_tables WHERE object_id = @id);
  SET @table = QUOTENAME(@schema) + N'.' + QUOTENAME(@name);
{choices}  IF @excluded = 1 SET @mode = NULL;
  IF @mode = 'default' SET @mode = CASE WHEN @captured = 1 THEN 'cdc' WHEN @tracked = 1 THEN 'change_tracking' ELSE '{default}' END;
  -- A view has no changes to read.
  IF @captured IS NULL AND @mode <> 'select' SET @mode = NULL;
  -- The server would refuse these. Once the login sees them, `tailrace check` says what they can have.
  IF @mode = 'cdc' AND @captured = 0 AND {no_cdc} SET @mode = 'select';
  IF @mode = 'change_tracking' AND @tracked = 0 AND {no_tracking} SET @mode = 'select';

  IF @mode IS NOT NULL EXEC (N'GRANT SELECT ON ' + @table + N' TO ' + @user);
  IF @mode = 'change_tracking'
  BEGIN
    {ENABLE_DATABASE_TRACKING}
    IF @tracked = 0 EXEC (N'ALTER TABLE ' + @table + N' ENABLE CHANGE_TRACKING');
    EXEC (N'GRANT VIEW CHANGE TRACKING ON ' + @table + N' TO ' + @user);
  END;
  IF @mode = 'cdc'
  BEGIN
    IF @captured = 0 AND EXISTS (SELECT 1 FROM sys.columns WHERE object_id = @id AND (max_length = -1 OR system_type_id IN (34, 35, 99)))
    BEGIN
      {lift_text_limit}
    END;
    IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = 0) {enable_database}
    IF @captured = 0 {enable_table}
    EXEC (N'GRANT VIEW DATABASE STATE TO ' + @user + N'; GRANT SELECT ON cdc.lsn_time_mapping TO ' + @user);
    WHILE EXISTS (SELECT 1 FROM cdc.change_tables WHERE source_object_id = @id AND object_id > @changes)
    BEGIN
      SELECT TOP (1) @changes = object_id,
        @sql = N'GRANT SELECT ON cdc.' + QUOTENAME(capture_instance + N'_CT') + N' TO ' + @user
          + CASE WHEN supports_net_changes = 0 THEN N''
            ELSE N'; GRANT SELECT ON cdc.' + QUOTENAME(N'fn_cdc_get_net_changes_' + capture_instance) + N' TO ' + @user END
          + ISNULL(N'; ALTER ROLE ' + QUOTENAME(role_name) + N' ADD MEMBER ' + @user, N'')
      FROM cdc.change_tables WHERE source_object_id = @id AND object_id > @changes ORDER BY object_id;
      EXEC (@sql);
    END;
  END;
END;"
    )
}
