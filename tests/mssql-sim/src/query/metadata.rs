//! Functions about the server, the session, the catalog and CDC.

use super::{Binder, catalog_views, env::Env, functions::Arguments, scalar::Scalar};
use crate::error::{Result, error, fail, unsupported};
use crate::sql::parse_name;
use crate::store::{database::Database, lock, server::VERSION, table::Nature, table::Table, tree::Span};
use crate::types::{BIGINT, Collation, INT, Kind, LONG_TEXT, LSN, Type, Value};
use std::{cmp::Ordering, sync::Arc};

fn visible_object<'a>(env: &'a Env, name: &str) -> Option<&'a Arc<Table>> {
    let name = parse_name(name).filter(|name| env.check_local(name).is_ok() && !name.is_temporary())?;
    env.object(&name).filter(|object| env.shows(object))
}

fn server_property(env: &Env, property: &str) -> Result<Value> {
    let text = |text: &str| Value::variant(env.sysname(), text);
    let variant = env.database.settings().variant;
    let major = variant.older_version.unwrap_or(VERSION[0]);
    Ok(match property.to_lowercase().as_str() {
        "productversion" => text(&format!("{major}.{}.{}.4", VERSION[1], VERSION[2])),
        "productmajorversion" => text(&major.to_string()),
        "productlevel" => text("RTM"),
        "edition" if variant.is_express => text("Express Edition (64-bit)"),
        "engineedition" if variant.is_express => Value::variant(INT, 4),
        "edition" => text("Developer Edition (64-bit)"),
        "engineedition" => Value::variant(INT, if variant.is_azure || env.globals.on_azure { 5 } else { 3 }),
        "servername" | "machinename" => text(&env.server.name),
        "collation" => text(&Collation::DEFAULT.name()),
        "ishadrenabled" | "isclustered" => Value::variant(INT, 0),
        "instancename" => Value::Null,
        _ => return Err(unsupported(format!("SERVERPROPERTY('{property}')"))),
    })
}

fn database_property(env: &Env, database: &str, property: &str) -> Result<Value> {
    let on_secondary = env.on_secondary && Collation::DEFAULT.same_name(database, &env.database.name);
    let Some(database) = env.server.database(database) else { return Ok(Value::Null) };
    let catalog = database.catalog();
    let text = match property.to_lowercase().as_str() {
        "updateability" => if catalog.read_only || on_secondary { "READ_ONLY" } else { "READ_WRITE" }.into(),
        "collation" => catalog.collation.name(),
        "status" => lock(&database.state).described().1.into(),
        "replicaid" => match env.globals.replica.filter(|_| !lock(&env.database.replicas).anonymous) {
            Some(number) => format!("00000000-0000-0000-0000-{number:012}"),
            None => return Ok(Value::Null),
        },
        _ => return Err(unsupported(format!("DATABASEPROPERTYEX(.., '{property}')"))),
    };
    Ok(Value::variant(env.sysname(), text))
}

/// On Azure SQL Database, a session has none to any database but its own.
fn has_access(env: &Env, database: &Database) -> bool {
    let globals = &env.globals;
    (!globals.on_azure || database.id == env.database.id)
        && database.admit(&globals.login, globals.session_id, &lock(&env.server.connections)).is_ok()
}

fn has_permission(env: &Env, arguments: &[Option<String>]) -> Result<Value> {
    let upper = |at: usize| arguments.get(at).cloned().flatten().map(|text| text.to_uppercase());
    let Some(permission) = upper(2) else { return Ok(Value::Null) };
    Ok(match (upper(1).as_deref(), &arguments[0]) {
        (None | Some("SERVER"), _) => env.is_sysadmin().into(),
        (Some("DATABASE"), name) => {
            let current = name.as_deref().is_none_or(|name| {
                env.catalog.same_name(name, &env.database.name)
                    || parse_name(name).is_some_and(|name| env.catalog.same_name(name.last(), &env.database.name))
            });
            (env.is_sysadmin() || (current && env.allows(&permission, None, None))).into()
        }
        (Some("OBJECT" | "SCHEMA"), None) => Value::Null,
        (Some("SCHEMA"), Some(name)) => {
            let schema = parse_name(name).and_then(|name| env.catalog.schema(name.last()).ok().map(String::from));
            schema.is_some_and(|schema| env.catalog.security.allows_in(&env.who, &permission, &schema)).into()
        }
        (Some("OBJECT"), Some(name)) => {
            let allowed =
                visible_object(env, name).is_some_and(|object| match arguments.get(3).and_then(Option::as_ref) {
                    Some(column) => object
                        .column(column, env.catalog.collation)
                        .is_ok_and(|column| env.allows(&permission, Some(object), Some(column.id))),
                    None => env.allows(&permission, Some(object), None),
                });
            allowed.into()
        }
        (Some(class), _) => return Err(unsupported(format!("HAS_PERMS_BY_NAME for class {class}"))),
    })
}

/// Whether an expression calls none of the functions that read the clock, the session or chance.
fn is_deterministic(expression: &str) -> bool {
    let varying = "GETDATE GETUTCDATE SYSDATETIME SYSUTCDATETIME SYSDATETIMEOFFSET CURRENT_TIMESTAMP NEWID USER_NAME \
                   SUSER_SNAME DB_NAME";
    let mut words = expression.split(|c: char| !c.is_alphanumeric() && c != '_');
    !words.any(|word| varying.split(' ').any(|function| function.eq_ignore_ascii_case(word)))
}

impl Binder<'_> {
    pub(super) fn metadata_function(&self, mut arguments: Arguments) -> Result<Scalar> {
        let (env, sysname) = (self.env.clone(), self.env.sysname());
        let (globals, variant) = (&self.env.globals, Type::of(Kind::Variant));
        let text = |value: &Value| LONG_TEXT.string(value);
        let rowversion = |number: u64| Scalar::constant(Type::sized(Kind::Binary, 8), &number.to_be_bytes()[..]);
        if arguments.function.starts_with("SYS.FN_CDC") {
            return self.cdc_function(arguments);
        }
        Ok(match (arguments.function, arguments.scalars.len()) {
            ("@@VERSION", _) => Scalar::constant(sysname, "Microsoft SQL Server 2022 (mssql-sim)"),
            ("@@SERVERNAME", _) => Scalar::constant(sysname, env.server.name.as_str()),
            ("@@SPID", _) => Scalar::constant(Type::of(Kind::SmallInt), globals.session_id),
            ("@@ROWCOUNT", _) => Scalar::constant(INT, globals.row_count),
            ("@@TRANCOUNT", _) => Scalar::constant(INT, globals.transaction_count),
            ("@@ERROR", _) => Scalar::constant(INT, globals.last_error),
            ("@@LOCK_TIMEOUT", _) => Scalar::constant(INT, globals.lock_timeout),
            ("@@IDENTITY" | "SCOPE_IDENTITY", 0) => {
                Scalar::constant(Type::decimal(Kind::Numeric, 38, 0), globals.last_identity)
            }
            ("@@DBTS", _) => rowversion(env.database.last_rowversion()),
            ("MIN_ACTIVE_ROWVERSION", 0) => rowversion(env.database.min_active_rowversion()),
            ("SUSER_SNAME" | "SUSER_NAME" | "SYSTEM_USER" | "ORIGINAL_LOGIN", 0) => {
                Scalar::constant(sysname, globals.login.as_str())
            }
            ("USER_NAME" | "CURRENT_USER", 0) => Scalar::constant(sysname, env.who.user()),
            ("DB_ID", 0) => Scalar::constant(INT, env.database.id),
            ("DB_NAME", 0) => Scalar::constant(sysname, env.database.name.as_str()),
            ("SCHEMA_NAME", 0) => Scalar::constant(sysname, "dbo"),
            ("DB_ID", _) => Scalar::combine(INT, arguments.typed([sysname])?, move |[name]| {
                let id = env.server.database(&text(&name)).map(|database| database.id);
                Ok(id.filter(|id| !env.globals.on_azure || *id == env.database.id).into())
            }),
            ("HAS_DBACCESS", _) => Scalar::combine(INT, arguments.typed([sysname])?, move |[name]| {
                Ok(env.server.database(&text(&name)).map(|database| has_access(&env, &database)).into())
            }),
            ("DB_NAME", _) => Scalar::combine(sysname, arguments.typed([INT])?, move |[id]| {
                Ok(lock(&env.server.databases).get(&(id.int() as i32)).map(|database| database.name.as_str()).into())
            }),
            ("SCHEMA_ID", _) => Scalar::combine(INT, arguments.typed([sysname])?, move |[name]| {
                Ok(env.catalog.schema_id(&text(&name)).into())
            }),
            ("SCHEMA_NAME", _) => Scalar::combine(sysname, arguments.typed([INT])?, move |[id]| {
                Ok(env.catalog.schemas.get(&(id.int() as i32)).cloned().into())
            }),
            ("OBJECT_ID", count) => {
                arguments.scalars.extend((count == 1).then(|| Scalar::constant(sysname, "")));
                Scalar::combine(INT, arguments.typed([LONG_TEXT, sysname])?, move |[name, kind]| {
                    let wanted = |object: &&Arc<Table>| {
                        count == 1
                            || catalog_views::object_type(object).0.trim().eq_ignore_ascii_case(text(&kind).trim())
                    };
                    parse_name(&text(&name)).map_or(Ok(()), |name| env.globals.locks.check_name(&name))?;
                    Ok(visible_object(&env, &text(&name)).filter(wanted).map(|object| object.id).into())
                })
            }
            (function @ ("OBJECT_NAME" | "OBJECT_SCHEMA_NAME"), count) => {
                let own = function == "OBJECT_NAME";
                arguments.scalars.extend((count == 1).then(|| Scalar::constant(INT, env.database.id)));
                Scalar::combine(sysname, arguments.typed([INT, INT])?, move |[id, database]| {
                    if database.int() != env.database.id.into() {
                        return Err(unsupported("names in other databases"));
                    }
                    env.globals.locks.check_object(Some(id.int()))?;
                    Ok(env
                        .object_by_id(id.int())
                        .map(|object| if own { object.name.as_str() } else { &object.schema })
                        .into())
                })
            }
            ("COL_NAME", _) => Scalar::combine(sysname, arguments.typed([INT, INT])?, move |[table, id]| {
                let column = env
                    .object_by_id(table.int())
                    .and_then(|table| table.columns.iter().find(|column| column.id as i128 == id.int()));
                Ok(column.map(|column| column.name.as_str()).into())
            }),
            ("OBJECT_DEFINITION", _) => Scalar::combine(LONG_TEXT, arguments.typed([INT])?, move |[id]| {
                let mut triggers =
                    env.catalog.tables.values().flat_map(|table| table.triggers.iter().map(move |it| (table, it)));
                if let Some((table, trigger)) = triggers.find(|(_, trigger)| id.int() == trigger.id.into()) {
                    return Ok(env.shows_definition(table).then_some(trigger.text.as_str()).into());
                }
                let object = env.object_by_id(id.int()).filter(|it| env.shows_definition(it));
                match object.map(|object| &object.nature) {
                    Some(Nature::View(_, text)) if !text.is_empty() => Ok(text.as_str().into()),
                    Some(Nature::Function) => Err(unsupported("the definition of a function")),
                    _ => Ok(Value::Null),
                }
            }),
            ("OBJECTPROPERTY", _) => Scalar::combine(INT, arguments.typed([INT, sysname])?, move |[id, property]| {
                let Some(table) = env.object_by_id(id.int()) else { return Ok(Value::Null) };
                match text(&property).to_lowercase().as_str() {
                    "tablehasforeignref" => Ok(env.catalog.references_to(table.id).next().is_some().into()),
                    "tableismemoryoptimized" => Ok(table.features.memory_optimized.into()),
                    other => Err(unsupported(format!("OBJECTPROPERTY(.., '{other}')"))),
                }
            }),
            ("COLUMNPROPERTY", _) => {
                Scalar::combine(INT, arguments.typed([INT, sysname, sysname])?, move |[table, name, property]| {
                    if !text(&property).eq_ignore_ascii_case("IsDeterministic") {
                        return Err(unsupported("COLUMNPROPERTY, but for IsDeterministic"));
                    }
                    let table = env.object_by_id(table.int());
                    let column = table.and_then(|table| table.column(&text(&name), env.catalog.collation).ok());
                    Ok(column.and_then(|column| column.definition.as_deref()).map(is_deterministic).into())
                })
            }
            ("TYPE_NAME", _) => {
                let types = catalog_views::types(&env);
                Scalar::combine(sysname, arguments.typed([INT])?, move |[id]| {
                    Ok(types.iter().find(|ty| i128::from(ty.id) == id.int()).map(|ty| ty.name.as_str()).into())
                })
            }
            ("SERVERPROPERTY", _) => {
                Scalar::combine(variant, arguments.typed([sysname])?, move |[name]| server_property(&env, &text(&name)))
            }
            ("DATABASEPROPERTYEX", _) => {
                Scalar::combine(variant, arguments.typed([sysname; 2])?, move |[database, name]| {
                    database_property(&env, &text(&database), &text(&name))
                })
            }
            ("FILEPROPERTY", _) => Scalar::combine(INT, arguments.typed([sysname; 2])?, move |[file, property]| {
                if text(&file) != catalog_views::log_file(&env) || !text(&property).eq_ignore_ascii_case("SpaceUsed") {
                    return Err(unsupported("FILEPROPERTY, but for the log's SpaceUsed"));
                }
                Ok(lock(&env.database.log).used_pages().into())
            }),
            ("COLLATIONPROPERTY", _) => {
                Scalar::combine(variant, arguments.typed([sysname; 2])?, move |[name, property]| {
                    match text(&property).to_lowercase().as_str() {
                        "codepage" => Ok(Value::variant(
                            INT,
                            Collation::named(&text(&name)).ok().map(Collation::code_page_number),
                        )),
                        other => Err(unsupported(format!("COLLATIONPROPERTY(.., '{other}')"))),
                    }
                })
            }
            ("IS_MEMBER" | "IS_ROLEMEMBER", _) => Scalar::combine(INT, arguments.typed([sysname])?, move |[role]| {
                Ok(env.catalog.security.position(&text(&role)).ok().map(|_| env.who.is_in(&text(&role))).into())
            }),
            ("APPLOCK_TEST", _) => {
                let types = [sysname, LONG_TEXT, sysname, sysname];
                Scalar::combine(Type::of(Kind::SmallInt), arguments.typed(types)?, move |[_, name, _, owner]| {
                    if text(&owner) != "Session" {
                        return Err(unsupported("application locks that a transaction owns"));
                    }
                    let holder = lock(&env.server.application_locks).get(&(env.database.id, text(&name))).copied();
                    Ok(holder.is_none_or(|holder| holder == env.globals.session_id).into())
                })
            }
            ("IS_SRVROLEMEMBER", _) => {
                Scalar::combine(INT, arguments.typed([sysname])?, move |[_]| Ok(env.is_sysadmin().into()))
            }
            ("HAS_PERMS_BY_NAME", 3 | 5) => {
                let scalars =
                    arguments.scalars.into_iter().map(|scalar| scalar.coerce(LONG_TEXT)).collect::<Result<Vec<_>>>()?;
                Scalar::new(INT, move |frame| {
                    let texts = scalars
                        .iter()
                        .map(|scalar| (scalar.eval)(frame).map(|value| (!value.is_null()).then(|| text(&value))));
                    has_permission(&env, &texts.collect::<Result<Vec<_>>>()?)
                })
            }
            ("CHANGE_TRACKING_CURRENT_VERSION", 0) => Scalar::constant(BIGINT, env.catalog.tracking_version),
            ("CHANGE_TRACKING_MIN_VALID_VERSION", _) => {
                Scalar::combine(BIGINT, arguments.typed([INT])?, move |[id]| {
                    Ok(env
                        .object_by_id(id.int())
                        .and_then(|table| table.tracking.as_ref())
                        .map(|tracking| tracking.min_valid_version)
                        .into())
                })
            }
            (function, count) => fail!(
                195,
                "'{function}' with {count} argument(s) is not a built-in function that mssql-sim recognizes."
            ),
        })
    }

    fn cdc_function(&self, arguments: Arguments) -> Result<Scalar> {
        let env = self.env.clone();
        if arguments.function == "SYS.FN_CDC_INCREMENT_LSN" {
            return Ok(Scalar::combine(LSN, arguments.typed([LSN])?, |[lsn]| {
                let next = lsn.bytes().iter().fold(0u128, |number, byte| number << 8 | u128::from(*byte)) + 1;
                Ok(next.to_be_bytes()[6..].into())
            }));
        }
        // The real functions fail only when they run, so an untaken CASE branch is safe.
        if !env.cdc.enabled() {
            let ty = if arguments.function.ends_with("TIME") { Type::of(Kind::DateTime) } else { LSN };
            return Ok(Scalar::new(ty, |_| Err(error(208, "Invalid object name 'cdc.lsn_time_mapping'."))));
        }
        Ok(match arguments.function {
            "SYS.FN_CDC_GET_MAX_LSN" => Scalar::combine(LSN, arguments.exactly()?, move |[]| {
                Ok(env.cdc.newest().map(|mapping| mapping.lsn).into())
            }),
            "SYS.FN_CDC_GET_MIN_LSN" => Scalar::combine(LSN, arguments.typed([env.sysname()])?, move |[name]| {
                Ok(env
                    .readable_instance(&LONG_TEXT.string(&name))
                    .map_or(vec![0; 10].into(), |instance| env.cdc.min_lsn(instance).into()))
            }),
            "SYS.FN_CDC_MAP_TIME_TO_LSN" => Scalar::combine(
                LSN,
                arguments.typed([LONG_TEXT, Type::of(Kind::DateTime)])?,
                move |[relation, time]| {
                    let (relation, time) = (LONG_TEXT.string(&relation).to_lowercase(), time.int() as i64);
                    let backward = relation.starts_with("largest less than");
                    let side = if backward { Ordering::Less } else { Ordering::Greater };
                    let mut found = None;
                    env.cdc.mappings.walk(&Span { before: &|_| false, after: &|_| false, backward }, &mut |it| {
                        let fits = it.ended.cmp(&time) == side || it.ended == time && relation.ends_with("or equal");
                        found = fits.then_some(it.lsn);
                        Ok(!fits)
                    })?;
                    Ok(found.into())
                },
            ),
            "SYS.FN_CDC_MAP_LSN_TO_TIME" => {
                Scalar::combine(Type::of(Kind::DateTime), arguments.typed([LSN])?, move |[lsn]| {
                    Ok(env.cdc.mapping(lsn.bytes()).map(|mapping| mapping.ended).into())
                })
            }
            function => return Err(unsupported(function.to_lowercase())),
        })
    }
}
