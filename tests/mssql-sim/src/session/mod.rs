//! One connection's state, and the running of its batches.

mod administration;
mod alter;
mod availability;
mod bulk;
mod catalog_procedures;
mod cdc_procedures;
mod context;
mod definition;
mod describe;
mod merge;
mod modify;
mod prepared;
mod procedures;
mod steering;
mod table_variables;
mod temporary;
mod transaction;
mod waiting;

pub use procedures::Argument;

use crate::cdc::Cdc;
use crate::error::{INTERRUPTED, Result, fail, unsupported};
use crate::query::env::{Env, Globals, Isolation};
use crate::query::{Binder, Variables, variables::RowSet};
use crate::sql::ast::{BulkInsert, Expr, Item, Name, Query, Statement};
use crate::sql::parse_batch;
use crate::store::server::{Connection, MASTER_ID, Server, Usage};
use crate::store::{catalog::Catalog, lock, table::Column};
use crate::store::{database::Database, locks::LOCK_TIMEOUT, transaction::Transaction};
use crate::tds::response::{Command, Response};
use crate::tds::statement_log::StatementLog;
use crate::types::{Collation, INT, Kind, LONG_TEXT, Type, Value, convert};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What SET changes. A procedure's changes end with it.
#[derive(Clone, Copy)]
struct Options {
    no_count: bool,
    abort_on_error: bool,
    implicit_transactions: bool,
    isolation: Isolation,
    text_size: usize,
    lock_timeout: i32,
    identity_insert: Option<i32>,
}

const DEFAULT_OPTIONS: Options = Options {
    no_count: false,
    abort_on_error: false,
    implicit_transactions: false,
    isolation: Isolation::Committed,
    text_size: usize::MAX,
    lock_timeout: -1,
    identity_insert: None,
};

pub struct Session {
    server: Arc<Server>,
    database: Arc<Database>,
    tempdb: Arc<Database>,
    globals: Globals,
    options: Options,
    read_intent: bool,
    usage: Arc<Usage>,
    pub statement_log: Option<Arc<StatementLog>>,
    /// One for each database that the open transaction has written to.
    writes: Vec<Transaction>,
    /// What a SNAPSHOT transaction sees of a database, from its first read on.
    snapshot: Option<(i32, Arc<Catalog>, Arc<Cdc>)>,
    savepoints: Vec<String>,
    prepared: prepared::Prepared,
    /// While present, it takes the result sets in the client's place.
    diverted: Option<Vec<RowSet>>,
    /// Inside TRY, where every error leads to CATCH.
    trying: bool,
    /// A caught error has left the transaction fit only to be rolled back.
    doomed: bool,
    running_triggers: Vec<i32>,
    /// The bulk load whose rows the next message must hold.
    pub awaited: Option<BulkInsert>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.writes.clear();
        self.server.sign_out(self.globals.session_id);
    }
}

impl Session {
    pub fn open(server: &Arc<Server>, connection: Connection, database: &str, response: &mut Response) -> Result<Self> {
        let master = lock(&server.databases)[&MASTER_ID].clone();
        let read_intent = connection.read_intent;
        let (login, on_azure) = (connection.login.clone(), server.is_azure_to(&connection.login));
        let globals = Globals { login, on_azure, session_id: server.sign_in(connection), ..Globals::default() };
        let mut session = Self {
            server: server.clone(),
            database: master,
            tempdb: new_tempdb(),
            usage: server.usage(&globals.login),
            statement_log: None,
            globals,
            options: DEFAULT_OPTIONS,
            read_intent,
            writes: Vec::new(),
            snapshot: None,
            savepoints: Vec::new(),
            prepared: Default::default(),
            diverted: None,
            trying: false,
            doomed: false,
            running_triggers: Vec::new(),
            awaited: None,
        };
        session.enter(database, response)?;
        Ok(session)
    }

    pub fn reset(&mut self, response: &mut Response) {
        self.roll_back(response);
        (self.options, self.tempdb) = (DEFAULT_OPTIONS, new_tempdb());
        response.session_reset();
    }

    pub fn run_batch(&mut self, text: &[u16], mut variables: Variables, response: &mut Response) -> Result<()> {
        let outcome = self.run_statements(&parse_batch(text)?, &mut variables, response);
        if self.doomed && !self.trying && self.globals.caught.is_none() {
            self.roll_back(response);
            fail!(
                3998,
                "Uncommittable transaction is detected at the end of the batch. The transaction is rolled back."
            );
        }
        outcome
    }

    /// Reports the errors that end only their statement, and returns the first that ends the batch.
    pub fn run_statements(
        &mut self,
        statements: &[Statement],
        variables: &mut Variables,
        response: &mut Response,
    ) -> Result<()> {
        for statement in statements {
            let outcome = self.run(statement, variables, response);
            self.globals.last_error = outcome.as_ref().err().map_or(0, |error| error.number);
            let Err(error) = outcome else { continue };
            let aborts = self.options.abort_on_error || error.ends_transaction();
            if self.trying {
                self.doomed |= aborts && self.globals.transaction_count > 0;
                return Err(error);
            }
            if aborts {
                self.roll_back(response);
                return Err(error);
            }
            if !error.ends_only_statement() {
                return Err(error);
            }
            response.error(&error);
        }
        Ok(())
    }

    fn evaluate(&mut self, expr: &Expr, to: Type, variables: &Variables) -> Result<Value> {
        let (ty, value) = Binder::new(&self.env()?, variables).evaluate(expr)?;
        convert::check_implicit(ty, to)?;
        convert::convert(value, ty, to, None)
    }

    fn holds(&mut self, condition: &Expr, variables: &Variables, response: &mut Response) -> Result<bool> {
        self.patiently(response, |session, _| Binder::new(&session.env()?, variables).holds(condition))
    }

    fn run(&mut self, statement: &Statement, variables: &mut Variables, response: &mut Response) -> Result<()> {
        match statement {
            Statement::Select(query) => {
                self.patiently(response, |session, response| session.select(query, variables, response))?
            }
            Statement::Insert { table, .. } => self.modify(table, statement, variables, response)?,
            Statement::Update { table, .. } | Statement::Delete { table, .. } => {
                self.modify(&table.name, statement, variables, response)?
            }
            Statement::Merge(merge) => self.modify(&merge.table.name, statement, variables, response)?,
            Statement::InsertBulk(bulk) => self.await_bulk_load(bulk)?,
            Statement::Declare(declarations) => {
                for declaration in declarations {
                    let ty = self.env()?.catalog.declared_type(&declaration.ty)?.0;
                    let evaluate =
                        |value| self.patiently(response, |session, _| session.evaluate(value, ty, variables));
                    let value = declaration.value.as_ref().map(evaluate).transpose()?;
                    variables.scalars.insert(declaration.name.to_lowercase(), (ty, value.into()));
                }
            }
            Statement::DeclareTable(name, elements) => self.declare_table(name, elements, variables)?,
            Statement::FillTable(name, source) => self.fill_table(name, source, variables, response)?,
            Statement::Assign(name, expr) => {
                let (ty, value) =
                    self.patiently(response, |session, _| Binder::new(&session.env()?, variables).evaluate(expr))?;
                assign(variables, name, ty, value)?;
            }
            Statement::SetOption(option, value) => self.set_option(option, value)?,
            Statement::IdentityInsert(table, on) => self.set_identity_insert(table, *on)?,
            Statement::If(condition, then, otherwise) => {
                let branch = if self.holds(condition, variables, response)? { Some(then) } else { otherwise.as_ref() };
                branch.map_or(Ok(()), |branch| self.run(branch, variables, response))?;
            }
            Statement::While(condition, body) => {
                while self.holds(condition, variables, response)? {
                    self.run(body, variables, response)?;
                    response.flush(false)?;
                }
            }
            Statement::Block(statements) => self.run_statements(statements, variables, response)?,
            Statement::Try(tried, handler) => self.attempt(tried, handler, variables, response)?,
            Statement::WaitFor(delay) => {
                let ticks = self.evaluate(delay, Type::of(Kind::Time), variables)?.int();
                pause(Duration::from_nanos(ticks as u64 * 100), response)?;
            }
            Statement::Throw(arguments) => {
                let [number, message, _] = &arguments[..] else { fail!(102, "Incorrect syntax near 'THROW'.") };
                let (number, message) = (
                    self.evaluate(number, INT, variables)?.int() as i32,
                    self.evaluate(message, LONG_TEXT, variables)?,
                );
                fail!(if number < 50_000 { 35_100 } else { number }, "{}", LONG_TEXT.string(&message));
            }
            Statement::Execute { procedure, arguments, status } => {
                let env = self.env()?;
                let given = arguments.iter().filter(|argument| argument.1 != Expr::Default).map(|(name, value)| {
                    Binder::new(&env, variables).evaluate(value).map(|(ty, value)| Argument {
                        name: name.clone(),
                        ty,
                        value,
                    })
                });
                let returned = self.execute(procedure, given.collect::<Result<_>>()?, response)?;
                status.as_ref().map_or(Ok(()), |status| assign(variables, status, INT, returned.into()))?;
            }
            Statement::Begin => self.begin(response),
            Statement::Commit => self.commit(response)?,
            Statement::Save(name) => self.save(name)?,
            Statement::RollbackTo(name) if self.savepoints.contains(name) => self.writes.clear(),
            Statement::Rollback | Statement::RollbackTo(_) if self.globals.transaction_count == 0 => {
                fail!(3903, "The ROLLBACK TRANSACTION request has no corresponding BEGIN TRANSACTION.")
            }
            Statement::Rollback | Statement::RollbackTo(_) => self.roll_back(response),
            Statement::Use(name) => self.switch_to(name, response)?,
            Statement::Define(definition) => self.define(definition, response)?,
            Statement::Administer(administration) => self.administer(administration, response)?,
        }
        Ok(())
    }

    fn attempt(
        &mut self,
        tried: &[Statement],
        handler: &[Statement],
        variables: &mut Variables,
        response: &mut Response,
    ) -> Result<()> {
        let outer = std::mem::replace(&mut self.trying, true);
        let outcome = self.run_statements(tried, variables, response);
        self.trying = outer;
        let error = match outcome {
            Err(error) if error.number != INTERRUPTED => error,
            other => return other,
        };
        let outer = self.globals.caught.replace(error);
        let outcome = self.run_statements(handler, variables, response);
        self.globals.caught = outer;
        outcome
    }

    fn set_identity_insert(&mut self, name: &Name, on: bool) -> Result<()> {
        let env = self.env()?;
        let Some(table) = env.table(name).ok().filter(|table| env.allows("ALTER", Some(table), None)) else {
            fail!(1088, "Cannot find the object \"{name}\" because it does not exist or you do not have permissions.")
        };
        let other =
            self.options.identity_insert.filter(|id| *id != table.id && env.object_by_id((*id).into()).is_some());
        if table.columns.iter().all(|column| column.identity.is_none()) {
            fail!(8106, "Table '{name}' does not have the identity property. Cannot perform SET operation.");
        } else if on && other.is_some() {
            fail!(
                8107,
                "IDENTITY_INSERT is already ON for another table. Cannot perform SET operation for table '{name}'."
            );
        }
        self.options.identity_insert = if on { Some(table.id) } else { other };
        Ok(())
    }

    fn set_option(&mut self, option: &str, value: &str) -> Result<()> {
        let (options, on) = (&mut self.options, value == "ON");
        match option {
            "NOCOUNT" => options.no_count = on,
            "XACT_ABORT" => options.abort_on_error = on,
            "IMPLICIT_TRANSACTIONS" => options.implicit_transactions = on,
            "TRANSACTION ISOLATION LEVEL" => {
                options.isolation = match value {
                    "READ UNCOMMITTED" => Isolation::Uncommitted,
                    "READ COMMITTED" => Isolation::Committed,
                    "SNAPSHOT" => Isolation::Snapshot,
                    _ => Isolation::Repeatable,
                }
            }
            "LOCK_TIMEOUT" => options.lock_timeout = value.parse().unwrap_or(-1),
            "TEXTSIZE" => options.text_size = if value == "0" { 4096 } else { value.parse().unwrap_or(usize::MAX) },
            "NUMERIC_ROUNDABORT" if !on => {}
            "CURSOR_CLOSE_ON_COMMIT" | "ARITHABORT" => {}
            _ if value == "OFF" || option == "NUMERIC_ROUNDABORT" => {
                return Err(unsupported(format!("SET {option} {value}")));
            }
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, command: Command, rows: u64, response: &mut Response) {
        self.globals.row_count = rows;
        response.done(command, Some(rows).filter(|_| !self.options.no_count));
    }

    fn select(&mut self, query: &Query, variables: &mut Variables, response: &mut Response) -> Result<()> {
        let first = &query.branches[0];
        let mut binder =
            Binder::new(&if first.from.is_empty() { self.env()? } else { self.env_for_reading(response)? }, variables);
        let plan = binder.query(query)?.masked();
        if self.wait_while_held(&binder.tracked_tables, response)? {
            return self.select(query, variables, response);
        }
        if binder.meets_row_locks || self.globals.locks.defined().next().is_some() {
            // A rehearsal, since rows that have been sent cannot be taken back. Other errors come in their place.
            let rehearsal = (plan.run)(&mut binder.frame(), &mut |_, _| Ok(true));
            rehearsal.err().filter(|error| error.number == LOCK_TIMEOUT).map_or(Ok(()), Err)?;
        }
        let mut frame = binder.frame();
        let targets: Vec<_> = first
            .items
            .iter()
            .filter_map(|item| if let Item::Assign(name, _) = item { Some(name) } else { None })
            .collect();
        if targets.is_empty() {
            return self.send(&plan.columns, response, |emit| {
                (plan.run)(&mut frame, &mut |_, row| emit(row).map(|()| true)).map(drop)
            });
        }
        if targets.len() != first.items.len() {
            fail!(
                141,
                "A SELECT statement that assigns a value to a variable must not be combined with data-retrieval operations."
            );
        }
        self.globals.row_count = 0;
        (plan.run)(&mut frame, &mut |_, row| {
            self.globals.row_count += 1;
            let mut cells = targets.iter().zip(&plan.columns).zip(row);
            cells
                .try_for_each(|((name, column), value)| assign(variables, name, column.ty, value.clone()))
                .map(|()| true)
        })
        .map(drop)
    }

    /// Streams a result set as `produce` makes it.
    fn send(
        &mut self,
        columns: &[Column],
        response: &mut Response,
        produce: impl FnOnce(&mut dyn FnMut(&[Value]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        if let Some(results) = &mut self.diverted {
            let mut rows = Vec::new();
            produce(&mut |row| {
                rows.push(row.to_vec());
                Ok(())
            })?;
            results.push(RowSet { columns: columns.into(), rows });
            return Ok(());
        }
        let (mut rows, mut owed, mut delay) = (0, Duration::ZERO, self.database.settings().row_delay);
        response.columns(columns);
        produce(&mut |row| {
            rows += 1;
            response.row(columns, row, self.options.text_size)?;
            owed += delay;
            if owed >= Duration::from_millis(1) {
                response.flush(true)?;
                pause(std::mem::take(&mut owed), response)?;
                // So that a test can let a slowed read finish at full speed.
                delay = self.database.settings().row_delay;
            }
            Ok(())
        })?;
        self.count(Command::Select, rows, response);
        Ok(())
    }

    fn send_rows(&mut self, env: &Env, columns: &str, rows: &[Vec<Value>], response: &mut Response) -> Result<()> {
        self.send(&Column::list(columns, env.catalog.collation), response, |emit| {
            rows.iter().try_for_each(|row| emit(row))
        })
    }
}

fn new_tempdb() -> Arc<Database> {
    Arc::new(Database::new(2, "tempdb", Collation::DEFAULT))
}

fn assign(variables: &mut Variables, name: &str, from: Type, value: Value) -> Result<()> {
    let Some((ty, held)) = variables.scalars.get_mut(&name.to_lowercase()) else {
        fail!(137, "Must declare the scalar variable \"{name}\".")
    };
    convert::check_implicit(from, *ty)?;
    *held = convert::convert(value, from, *ty, None)?;
    Ok(())
}

/// Sleeps, but not through an attention.
fn pause(duration: Duration, response: &mut Response) -> Result<()> {
    let end = Instant::now() + duration;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        std::thread::sleep(left.min(Duration::from_millis(20)));
        response.check_attention()?;
    }
    Ok(())
}
