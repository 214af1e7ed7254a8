//! The sys.sp_cdc_* procedures.

use super::procedures::{Argument, Parameter, object_name, parameters};
use super::{Session, definition::security};
use crate::cdc::{Cdc, capture::Job, instance::Instance, log::Record};
use crate::error::{Result, error, fail};
use crate::query::{cdc_views, env::Env};
use crate::sql::{ast::Name, quote};
use crate::store::table::{Column, Nature, Table};
use crate::store::{lock, transaction::Transaction};
use crate::tds::response::Response;
use crate::types::{Kind, LSN, Value, value::values};
use std::sync::Arc;

const INSTANCE_COLUMNS: &str = "source_schema sysname, source_table sysname, capture_instance sysname";
const JOB_COLUMNS: &str = "job_id uniqueidentifier, job_type nvarchar(20), job_name sysname, maxtrans int, maxscans int, continuous bit, \
    pollinginterval bigint, retention bigint, threshold bigint";

impl Session {
    pub(super) fn call_cdc(
        &mut self,
        procedure: &str,
        arguments: Vec<Argument>,
        response: &mut Response,
    ) -> Result<()> {
        let (env, name) = (self.env()?, &procedure["sp_cdc_".len()..]);
        if !env.cdc.enabled() && !name.ends_with("_db") {
            fail!(
                22901,
                "The database '{}' is not enabled for Change Data Capture. Ensure that the correct database context is set and retry the operation.",
                env.database.name
            );
        }
        let (columns, rows) = match name {
            "help_change_data_capture" => (
                "object_id int, source_object_id int, start_lsn binary(10), end_lsn binary(10), supports_net_changes bit, has_drop_pending bit, role_name sysname, \
                 index_name sysname, filegroup_name sysname, create_date datetime, index_column_list nvarchar(max), captured_column_list nvarchar(max)",
                help(&env, arguments)?,
            ),
            "get_captured_columns" => (
                "column_name sysname, column_id int, column_ordinal int, data_type sysname, character_maximum_length int, numeric_precision tinyint, \
                 numeric_precision_radix smallint, numeric_scale int, datetime_precision smallint",
                captured_columns(&env, named_instance(&env, arguments)?),
            ),
            "get_ddl_history" => {
                let instance = named_instance(&env, arguments)?;
                (
                    "required_column_update bit, ddl_command nvarchar(max), ddl_lsn binary(10), ddl_time datetime",
                    cdc_views::history(instance, &names(&env, instance)),
                )
            }
            _ if name.ends_with("_db") && !env.is_sysadmin() => fail!(
                22902,
                "Caller is not authorized to initiate the requested action. Sysadmin privileges are required."
            ),
            _ if !env.who.is_owner() => {
                fail!(22904, "Caller is not authorized to initiate the requested action. DBO privileges are required.")
            }
            "help_jobs" => return self.send_rows(&env, JOB_COLUMNS, &jobs(&env), response),
            "enable_db" | "enable_table" if env.database.settings().variant.is_express => {
                fail!(
                    22988,
                    "This instance of SQL Server is the Express Edition (64-bit). It has no change data capture."
                )
            }
            "enable_db" => return self.write(response, |env, transaction| enable_database(env, transaction)),
            "disable_db" => {
                return self.write(response, |env, transaction| {
                    transaction.catalog_mut().schemas.retain(|_, schema| schema != "cdc" || !env.cdc.enabled());
                    env.database.edit_cdc(|cdc, _| *cdc = Cdc::default());
                    lock(&env.database.log).unread.clear();
                    Ok(())
                });
            }
            "enable_table" => {
                return self.write(response, |env, transaction| enable_table(env, transaction, arguments));
            }
            "disable_table" => return self.write(response, |env, _| disable_table(env, arguments)),
            "cleanup_change_table" => return clean_up(&env, arguments),
            _ => return control_job(&env, name, arguments),
        };
        self.send_rows(&env, &format!("{INSTANCE_COLUMNS}, {columns}"), &rows, response)
    }
}

fn names(env: &Env, instance: &Instance) -> Vec<Value> {
    let source = env.source(instance);
    values![source.schema.as_str(), source.name.as_str(), instance.name.as_str()]
}

fn source_table<'a>(env: &'a Env, schema: &Parameter, name: &Parameter) -> Result<&'a Arc<Table>> {
    let name = Name(vec![schema.required()?, name.required()?]);
    let table = env.catalog.table(&name).filter(|table| table.is_table() && env.shows(table));
    table.ok_or_else(|| error(22931, format!("Source table '{name}' does not exist in the current database.")))
}

fn named_instance(env: &Env, arguments: Vec<Argument>) -> Result<&Instance> {
    let [name] = parameters(["@capture_instance"], arguments)?;
    Ok(env
        .readable_instance(&name.required()?)
        .ok_or_else(|| error(22981, "Object does not exist or access is denied."))?)
}

fn help(env: &Env, arguments: Vec<Argument>) -> Result<Vec<Vec<Value>>> {
    let [schema, name] = parameters(["@source_schema", "@source_name"], arguments)?;
    let wanted =
        if schema.text()?.or(name.text()?).is_some() { Some(source_table(env, &schema, &name)?) } else { None };
    if let Some(table) = wanted.filter(|table| !env.cdc.captures(table.id)) {
        fail!(22985, "Change data capture has not been enabled for source table '{}.{}'.", table.schema, table.name);
    }
    let list = |columns: &[Column]| columns.iter().map(|column| quote(&column.name)).collect::<Vec<_>>().join(", ");
    let mut index_columns = None;
    let shown = env
        .instances()
        .filter(|instance| wanted.is_none_or(|table| table.id == instance.source_id) && env.can_read(instance));
    let rows = shown.map(|instance| {
        // As in the real procedure, an instance without an index repeats the list of the row before.
        index_columns = instance.index.as_ref().map(|index| list(&index.1)).or(index_columns.take());
        let ids = values![instance.table().id, instance.source_id];
        [
            names(env, instance),
            ids,
            cdc_views::instance_details(instance),
            values![index_columns.clone(), list(&instance.columns)],
        ]
        .concat()
    });
    Ok(rows.collect())
}

fn captured_columns(env: &Env, instance: &Instance) -> Vec<Vec<Value>> {
    let hides_dropped = env.database.settings().variant.has_null_metadata;
    let row = |(column, ordinal): (&Column, i32)| {
        let (ty, number) = (column.ty, column.ty.kind.is_number() && column.ty.kind != Kind::Bit);
        let details = values![
            column.name.as_str(),
            Some(column.id).filter(|id| !hides_dropped || env.source(instance).columns.iter().any(|it| it.id == *id)),
            ordinal,
            ty.kind.name(),
            ty.kind.has_length().then_some(ty.length),
            number.then_some(ty.precision),
            number.then_some(if ty.kind.is_float() { 2 } else { 10 }),
            (number && ty.kind.is_exact()).then_some(ty.scale),
            ty.kind.is_temporal().then_some(ty.scale),
        ];
        [names(env, instance), details].concat()
    };
    instance.columns.iter().zip(1..).map(row).collect()
}

fn enable_database(env: &Env, transaction: &mut Transaction) -> Result<()> {
    if env.cdc.enabled() {
        return Ok(());
    }
    transaction.catalog_mut().add_schema("cdc").map_err(|_| {
        error(
            22906,
            "The database cannot be enabled for Change Data Capture because a schema named 'cdc' already exists.",
        )
    })?;
    let object = |schema, name, columns| {
        Table::new(
            env.database.new_object_id(),
            schema,
            name,
            Column::list(columns, env.catalog.collation),
            env.database.now(),
        )
    };
    let tables = cdc_views::TABLES.iter().map(|view| ("cdc", view.0, view.1)).chain([
        ("cdc", cdc_views::MAPPING_TABLE.0, cdc_views::MAPPING_TABLE.1),
        ("dbo", "systranschemas", "tabid int, startlsn binary(10), endlsn binary(10), typeid int"),
    ]);
    let tables = tables.map(|(schema, name, columns)| Table { shipped: true, ..object(schema, name, columns) });
    // The placeholders that error 313 names.
    let functions = ["fn_cdc_get_all_changes_ ... ", "fn_cdc_get_net_changes_ ... "]
        .map(|name| Table { nature: Nature::Function, ..object("cdc", name, "col int") });
    env.database.edit_cdc(|cdc, job| {
        cdc.system_objects = tables.chain(functions).map(Arc::new).collect();
        *job = Job::default();
    });
    Ok(())
}

/// Splits at the commas that are not inside brackets.
fn listed_columns(env: &Env, table: &Table, list: &str) -> Result<Vec<Column>> {
    let (mut ids, mut name) = (Vec::new(), String::new());
    for piece in list.split(',') {
        name += if name.is_empty() { piece.trim_start() } else { piece };
        match object_name(name.trim_end()) {
            Ok(parsed) => {
                ids.push(table.column(&parsed.to_string(), env.catalog.collation)?.id);
                name.clear();
            }
            Err(_) => name.push(','),
        }
    }
    Ok(table.columns.iter().filter(|column| ids.contains(&column.id)).cloned().collect())
}

fn enable_table(env: &Env, transaction: &mut Transaction, arguments: Vec<Argument>) -> Result<()> {
    let [schema, name, instance_name, net_changes, role, index_name, column_list, filegroup, switch] = parameters(
        [
            "@source_schema",
            "@source_name",
            "@capture_instance",
            "@supports_net_changes",
            "@role_name",
            "@index_name",
            "@captured_column_list",
            "@filegroup_name",
            "@allow_partition_switch",
        ],
        arguments,
    )?;
    let (table, role) = (source_table(env, &schema, &name)?, role.given()?.text()?);
    let name = instance_name.text()?.unwrap_or_else(|| format!("{}_{}", table.schema, table.name)).trim().to_owned();
    if name.encode_utf16().count() > 100 {
        fail!(22927, "Capture instance name '{name}' exceeds the length limit of 100 characters.");
    } else if env.instances().any(|other| env.catalog.same_name(&other.name, &name)) {
        fail!(
            22926,
            "Could not create a capture instance because the capture instance name '{name}' already exists in the current database."
        );
    } else if env.cdc.instances_of(table.id).count() == 2 {
        fail!(
            22962,
            "Two capture instances already exist for source table '{}.{}'. A table can have only two capture instances.",
            table.schema,
            table.name
        );
    }
    let columns = column_list.text()?.map_or(Ok(table.columns.clone()), |list| listed_columns(env, table, &list))?;
    table.check_capturable(&columns)?;
    let index = match index_name.text()? {
        None => table.primary_key(),
        Some(name) => {
            let index = table.index_position(&name, env.catalog.collation).map(|at| &table.indexes[at]);
            let usable = index.filter(|index| {
                index.unique && table.columns.iter().all(|column| !(column.nullable && index.has_key(column.id)))
            });
            Some(usable.ok_or_else(|| {
                error(
                    22838,
                    format!("Index '{name}' must be a unique index of the source table, on columns that are NOT NULL."),
                )
            })?)
        }
    };
    let net_changes = net_changes.number()?.map_or(index.is_some(), |given| given == 1);
    if net_changes
        && !index.is_some_and(|index| index.keys.iter().all(|key| columns.iter().any(|column| column.id == key.id)))
    {
        fail!(
            22939,
            "The parameter @supports_net_changes is set to 1, but the source table has no primary key or unique index among the captured columns."
        );
    }
    if let Some(role) = role.as_ref().filter(|role| env.catalog.security.position(role).is_err()) {
        security(transaction).add(role, None)?;
    }
    let index = index.map(|index| {
        let keys = index.keys.iter().filter_map(|key| table.columns.iter().find(|column| column.id == key.id));
        (index.name.clone().unwrap_or_default(), keys.cloned().collect())
    });
    let (start, created) = (transaction.next_lsn(), env.database.now());
    let mut instance = Instance {
        name,
        source_id: table.id,
        role,
        index,
        filegroup: filegroup.text()?,
        allows_switch: switch.number()? != Some(0),
        created,
        collation: env.catalog.collation,
        born: start,
        start,
        columns,
        objects: Vec::new(),
        changes: Default::default(),
        history: Vec::new(),
        purged_below: Arc::default(),
    };
    instance.describe(
        &(0..2 + usize::from(net_changes)).map(|_| env.database.new_object_id()).collect::<Vec<_>>(),
        created,
    );
    transaction.records.push(Record::InstanceCreated(start));
    transaction.prunes_instances = true;
    env.database.edit_cdc(|cdc, _| cdc.instances.push(instance.into()));
    Ok(())
}

fn disable_table(env: &Env, arguments: Vec<Argument>) -> Result<()> {
    let [schema, name, instance] = parameters(["@source_schema", "@source_name", "@capture_instance"], arguments)?;
    let (table, name) = (source_table(env, &schema, &name)?, instance.required()?);
    let doomed = |instance: &Arc<Instance>| {
        instance.source_id == table.id && (name == "all" || env.catalog.same_name(&instance.name, &name))
    };
    if !env.instances().any(doomed) {
        fail!(
            22960,
            "Change data capture instance '{name}' has not been enabled for the source table '{}.{}'.",
            table.schema,
            table.name
        );
    }
    env.database.edit_cdc(|cdc, _| cdc.instances.retain(|instance| !doomed(instance)));
    Ok(())
}

fn clean_up(env: &Env, arguments: Vec<Argument>) -> Result<()> {
    let [name, mark, _] = parameters(["@capture_instance", "@low_water_mark", "@threshold"], arguments)?;
    let (name, mark) = (name.required()?, mark.given()?.value(LSN)?);
    env.database.edit_cdc(|cdc, _| {
        let Some(at) = cdc.instances.iter().position(|instance| env.catalog.same_name(&instance.name, &name)) else {
            fail!(22960, "Change data capture instance '{name}' has not been enabled.")
        };
        match cdc.mapping(mark.bytes()) {
            Some(mapping) => cdc.clean_up(at, mapping.lsn),
            None if mark.is_null() => {}
            None => fail!(22964, "LSN 0x{}, specified as the new low endpoint for change table cleanup, must represent the start_lsn value of a current entry in the cdc.lsn_time_mapping table.", hex::encode_upper(mark.bytes())),
        }
        Ok(())
    })?;
    env.database.cdc().purge_readers();
    Ok(())
}

/// The cleanup job is listed, but never runs.
fn jobs(env: &Env) -> Vec<Vec<Value>> {
    let job = lock(&env.database.job);
    let named = |id: u8, kind: &str| values![vec![id; 16], kind, format!("cdc.{}_{kind}", env.database.name)];
    vec![
        [named(1, "capture"), values![job.max_transactions, 10, true, job.polling_seconds, 0, 0]].concat(),
        [named(2, "cleanup"), values![0, 0, false, 0, job.retention_minutes, 5000]].concat(),
    ]
}

/// The cleanup job never runs, so only its retention is kept.
fn control_job(env: &Env, name: &str, arguments: Vec<Argument>) -> Result<()> {
    let is_capture =
        |job_type: &Parameter| job_type.text().map(|job| job.is_none_or(|job| job.eq_ignore_ascii_case("capture")));
    let mut job = lock(&env.database.job);
    match name {
        "start_job" | "stop_job" if env.database.settings().variant.is_azure => {
            fail!(40515, "Reference to database and/or server name in 'msdb.dbo' is not supported in this version.")
        }
        "start_job" | "stop_job" => {
            if is_capture(&parameters(["@job_type"], arguments)?[0])? {
                job.running = name == "start_job";
            }
        }
        "change_job" => {
            let [job_type, most, _, _, interval, retention, _] = parameters(
                ["@job_type", "@maxtrans", "@maxscans", "@continuous", "@pollinginterval", "@retention", "@threshold"],
                arguments,
            )?;
            if is_capture(&job_type)? {
                job.polling_seconds = interval.number()?.unwrap_or(job.polling_seconds);
                job.max_transactions = most.number()?.map_or(job.max_transactions, |most| most.max(1) as usize);
            } else {
                job.retention_minutes = retention.number()?.map_or(job.retention_minutes, |minutes| minutes as i64);
            }
        }
        "scan" => {
            parameters(["@maxtrans", "@maxscans", "@continuous", "@pollinginterval"], arguments)?;
            env.database.scan(&mut job);
            env.database.scan_idle(&mut job, 1);
        }
        _ => fail!(2812, "Could not find stored procedure 'sp_cdc_{name}'."),
    }
    env.database.wake_capture();
    Ok(())
}
