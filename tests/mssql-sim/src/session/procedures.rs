//! Calling procedures, and the ones that are not about CDC.

use super::definition::{check_name_is_free, security};
use super::{Session, alter::Draft};
use crate::error::{Result, error, fail};
use crate::query::Variables;
use crate::sql::{ast::Name, parse_declarations, parse_name};
use crate::tds::response::Response;
use crate::types::{BIGINT, Kind, LONG_TEXT, Type, Value, convert};

#[derive(Clone)]
pub struct Argument {
    pub name: Option<String>,
    pub ty: Type,
    pub value: Value,
}

/// One declared parameter, and the argument for it if there was one.
pub struct Parameter<'a>(&'a str, Option<Argument>);

impl Parameter<'_> {
    pub fn value(&self, to: Type) -> Result<Value> {
        let Some(argument) = &self.1 else { return Ok(Value::Null) };
        convert::check_implicit(argument.ty, to)?;
        convert::convert(argument.value.clone(), argument.ty, to, None)
    }

    pub fn text(&self) -> Result<Option<String>> {
        self.value(LONG_TEXT).map(|value| (!value.is_null()).then(|| LONG_TEXT.string(&value)))
    }

    pub fn number(&self) -> Result<Option<u64>> {
        self.value(BIGINT).map(|value| (!value.is_null()).then(|| value.int().max(0) as u64))
    }

    /// It must be given, if only as NULL.
    pub fn given(&self) -> Result<&Self> {
        self.1
            .as_ref()
            .map(|_| self)
            .ok_or_else(|| error(201, format!("The procedure expects parameter '{}', which was not supplied.", self.0)))
    }

    pub fn required(&self) -> Result<String> {
        self.given()?.text()?.ok_or_else(|| error(22870, format!("The parameter {} cannot be NULL.", self.0)))
    }
}

fn match_arguments<'a>(names: &[&'a str], arguments: Vec<Argument>) -> Result<Vec<Parameter<'a>>> {
    let mut parameters: Vec<_> = names.iter().map(|name| Parameter(name, None)).collect();
    for (position, argument) in arguments.into_iter().enumerate() {
        let at = match &argument.name {
            Some(name) if names.get(position).is_some_and(|other| other.eq_ignore_ascii_case(name)) => position,
            Some(name) => names
                .iter()
                .position(|other| other.eq_ignore_ascii_case(name))
                .ok_or_else(|| error(8145, format!("{name} is not a parameter for the procedure.")))?,
            None => position,
        };
        parameters
            .get_mut(at)
            .ok_or_else(|| error(8144, "Procedure or function has too many arguments specified."))?
            .1 = Some(argument);
    }
    Ok(parameters)
}

pub fn parameters<const N: usize>(names: [&str; N], arguments: Vec<Argument>) -> Result<[Parameter<'_>; N]> {
    let mut matched = match_arguments(&names, arguments)?.into_iter();
    Ok(names.map(|name| matched.next().unwrap_or(Parameter(name, None))))
}

impl Session {
    pub fn call(&mut self, procedure: &Name, arguments: Vec<Argument>, response: &mut Response) -> Result<()> {
        if procedure.part(2).is_some() {
            return self.visit(procedure, arguments, response).map(drop);
        }
        let env = self.env()?;
        let [schema, name] = [procedure.schema(), procedure.last()].map(|part| env.catalog.collation.fold(part));
        match (schema.as_str(), name.as_str()) {
            ("sim", "configure") => self.configure(arguments),
            ("sys" | "dbo", "sp_executesql") => self.execute_sql(arguments, response),
            ("sys" | "dbo", "sp_execute") => self.execute_prepared(arguments, response),
            ("sys" | "dbo", "sp_unprepare") => self.unprepare(&arguments),
            ("sys" | "dbo", "sp_tables" | "sp_columns_100" | "sp_pkeys" | "sp_statistics" | "sp_statistics_100") => {
                self.call_catalog(&name, arguments, response)
            }
            ("sim", "usage") => self.send_usage(arguments, response),
            ("sim", "await_held_read") => self.await_held_read(response),
            ("sys" | "dbo", "sp_describe_first_result_set") => self.describe(arguments, response),
            ("sys" | "dbo", "sp_configure") => self.configure_server(arguments),
            ("sys" | "dbo", "sp_rename") => self.rename(arguments, response),
            ("sys" | "dbo", "sp_addrolemember" | "sp_droprolemember") => {
                let [role, member] = parameters(["@rolename", "@membername"], arguments)?;
                self.env()?.require_owner()?;
                self.write(response, |_, transaction| {
                    security(transaction).set_membership(
                        &role.required()?,
                        &member.required()?,
                        name == "sp_addrolemember",
                    )
                })
            }
            ("sys" | "dbo", _) if env.catalog.same_name(&name, "sp_flush_CT_internal_table_on_demand") => {
                let [table] = parameters(["@TableToClean"], arguments)?;
                self.write(response, |env, transaction| {
                    env.require_owner()?;
                    let mut table = (**env.table(&object_name(&table.required()?)?)?).clone();
                    table
                        .tracking
                        .iter_mut()
                        .zip(env.catalog.tracking_version)
                        .for_each(|(tracking, version)| tracking.purge_through(version));
                    transaction.catalog_mut().put(table);
                    Ok(())
                })
            }
            ("sys" | "dbo", _) if name.starts_with("sp_cdc_") => self.call_cdc(&name, arguments, response),
            _ => fail!(2812, "Could not find stored procedure '{procedure}'."),
        }
    }

    pub(super) fn execute_sql(&mut self, mut arguments: Vec<Argument>, response: &mut Response) -> Result<()> {
        let values = arguments.split_off(arguments.len().min(2));
        if arguments.is_empty()
            || arguments.iter().any(|text| !(text.ty.kind.is_unicode() || text.ty.kind == Kind::Null))
        {
            fail!(214, "Procedure expects parameter '@statement' of type 'ntext/nchar/nvarchar'.");
        }
        let text = |at: usize| arguments.get(at).map(|text| LONG_TEXT.units(text.value.bytes())).unwrap_or_default();
        let (declarations, catalog) = (parse_declarations(&text(1))?, self.database.catalog());
        let names: Vec<_> = declarations.iter().map(|declaration| declaration.name.as_str()).collect();
        let mut variables = Variables::new();
        for (declaration, parameter) in declarations.iter().zip(match_arguments(&names, values)?) {
            let ty = catalog.declared_type(&declaration.ty)?.0;
            let missing = |_| {
                error(
                    8178,
                    format!(
                        "The parameterized query expects the parameter '{}', which was not supplied.",
                        declaration.name
                    ),
                )
            };
            variables
                .scalars
                .insert(declaration.name.to_lowercase(), (ty, parameter.given().map_err(missing)?.value(ty)?));
        }
        let (options, database, transactions) = (self.options, self.database.clone(), self.globals.transaction_count);
        let outer_tables = self.temporary_tables();
        let outcome = self.run_batch(&text(0), variables, response);
        self.drop_temporary_tables(|id| !outer_tables.tables.contains_key(&id), response)?;
        self.options = options;
        if database.id != self.database.id {
            self.enter(&database.name, response)?;
        }
        outcome?;
        if transactions != self.globals.transaction_count && !options.implicit_transactions {
            fail!(
                266,
                "Transaction count after EXECUTE indicates a mismatching number of BEGIN and COMMIT statements."
            );
        }
        Ok(())
    }

    fn rename(&mut self, arguments: Vec<Argument>, response: &mut Response) -> Result<()> {
        let [old, new, kind] = parameters(["@objname", "@newname", "@objtype"], arguments)?;
        let (old, new, kind) =
            (object_name(&old.required()?)?, new.required()?, kind.text()?.map(|kind| kind.to_uppercase()));
        let owner = Name(old.0[..old.0.len() - 1].to_vec());
        self.write(response, |env, transaction| {
            if !env.who.is_in("db_ddladmin") {
                env.require_owner()?;
            }
            match kind.as_deref() {
                None | Some("OBJECT") if env.catalog.table(&old).is_some() => {
                    Draft::edit(env, transaction, &old, |draft| {
                        if !env.catalog.same_name(old.last(), &new) {
                            check_name_is_free(env, &Name(vec![old.schema().into(), new.clone()]))?;
                        }
                        draft.table.name = new;
                        Ok(())
                    })
                }
                None | Some("COLUMN") if env.catalog.table(&owner).is_some() => {
                    Draft::edit(env, transaction, &owner, |draft| draft.rename_column(old.last(), &new))
                }
                Some("INDEX") => Draft::edit(env, transaction, &owner, |draft| {
                    let at = draft
                        .table
                        .index_position(old.last(), env.catalog.collation)
                        .ok_or_else(|| error(15248, format!("No index is named '{old}'.")))?;
                    draft.table.indexes[at].name = Some(new);
                    Ok(())
                }),
                _ => fail!(15248, "Either the parameter @objname is ambiguous or the claimed @objtype is wrong."),
            }
        })
    }
}

pub fn object_name(text: &str) -> Result<Name> {
    parse_name(text).ok_or_else(|| error(15253, format!("Syntax error parsing SQL identifier '{text}'.")))
}
